"""Builds the program of a row. Each step is kept under build/matrix, by a hash of its inputs."""

import fcntl
import hashlib
import json
import shutil
from functools import cache
from pathlib import Path
from typing import Callable

from choices import Row
from tools import CACHE, ROOT, Word, run

SOURCES = ROOT / "tests/matrix/programs"
EXIT_STATUS = 7
MANIFEST = SOURCES / "Cargo.toml"
TRIPLE = run("gcc", "-dumpmachine").strip()
MUSL = TRIPLE.replace("gnu", "musl")

COMPILERS = {"gcc": ("gcc", "g++"), "clang14": ("clang-14", "clang++-14"),
             "clang19": ("clang-19", "clang++-19")}
C_OPTIMISATION = {"O0": ["-O0"], "Os": ["-Os"], "O2": ["-O2"], "lto": ["-O2", "-flto"]}
C_DEBUG: dict[str, list[str]] = {
    "full": ["-g"], "lines": ["-g1"], "split": ["-g", "-gsplit-dwarf"],
    "packed": ["-g", "-gsplit-dwarf", f"-fdebug-prefix-map={CACHE}=/elsewhere"],
    "compressed": ["-g"], "nodebug": [], "stripped": []}
RUST_OPTIMISATION = {"O0": ["opt-level=0"], "Os": ["opt-level='s'"], "O2": ["opt-level=2"],
                     "lto": ["opt-level=2", "lto='fat'"]}
RUST_DEBUG = {"full": ["debug=2"], "lines": ["debug='line-tables-only'"],
              "split": ["debug=2", "split-debuginfo='unpacked'"],
              "packed": ["debug=2", "split-debuginfo='packed'"], "compressed": ["debug=2"],
              "nodebug": ["strip=false"], "stripped": ["strip=false"]}
CRATES = {"markdown": "pulldown-cmark", "regex": "regex-lite", "serde": "serde_json"}
SHARED_ALLOCATORS = {"jemalloc": "libjemalloc.so.2", "mimalloc": "libmimalloc.so.2",
                     "tcmalloc": "libtcmalloc_minimal.so.4"}
STATIC_ALLOCATORS = {"jemalloc": "libjemalloc_pic.a", "tcmalloc": "libtcmalloc_minimal.a"}


def cached(name: str, inputs: object, make: Callable[[Path], object]) -> Path:
    """A directory that `make` has filled, now or in an earlier run with the same inputs."""
    directory = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "done").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            (directory / "done").touch()
    return directory


@cache
def version_of(tool: str) -> str:
    return run(tool, "--version")


@cache
def crate_directories() -> dict[str, Path]:
    metadata = run("cargo", "metadata", "--locked", "--format-version=1", "--all-features",
                   "--manifest-path", MANIFEST)
    return {package["name"]: Path(package["manifest_path"]).parent
            for package in json.loads(metadata)["packages"]}


def library_of(program: str) -> tuple[list[Path], list[str]]:
    """The C sources that a program takes from the registry, and their flags."""
    if program == "lua":
        folder = max(crate_directories()["lua-src"].glob("lua-5.4.*"))
        unused = {"lcorolib", "ldblib", "linit", "liolib", "lmathlib", "loadlib", "loslib",
                  "lutf8lib"}
        # Its hashes and its cache of strings would else follow addresses, and its calls with them.
        return ([path for path in sorted(folder.glob("*.c")) if path.stem not in unused],
                [f"-I{folder}", "-Dluai_makeseed(L)=1", "-DSTRCACHE_N=1", "-DSTRCACHE_M=2"])
    if program == "sqlite":
        folder = crate_directories()["libsqlite3-sys"] / "sqlite3"
        return [folder / "sqlite3.c"], [f"-I{folder}", "-DSQLITE_OMIT_LOAD_EXTENSION"]
    return [], []


def compiler_of(row: Row, language: str) -> list[str]:
    name = COMPILERS[row.compiler][language == "c++"]
    if row.linkage != "musl":
        return [name]
    if name == "gcc":
        return ["musl-gcc"]
    return [name, f"--target={MUSL}", "-nostdlibinc", f"-isystem/usr/include/{MUSL}",
            f"-B/usr/lib/{MUSL}", f"-L/usr/lib/{MUSL}", "-Qunused-arguments"]


def compiled(name: str, command: list[str], sources: list[Path]) -> list[Path]:
    is_ours = sources[0].parent == SOURCES
    headers = [SOURCES / "driver.h", ROOT / "include/probe.h"] if is_ours else []
    inputs = (command, version_of(command[0]), [path.read_bytes() for path in sources + headers])
    directory = cached(f"objects/{name}", inputs,
                       lambda directory: run(*command, "-c", *sources, cwd=directory))
    return sorted(directory.glob("*.o"))


def static_mimalloc(row: Row) -> Path:
    """Debian has no archive of it."""
    folder = crate_directories()["libmimalloc-sys"] / "c_src/mimalloc/v2"
    compiler = ["musl-gcc", "-DMI_LIBC_MUSL=1", "-idirafter/usr/include",
                f"-idirafter/usr/include/{TRIPLE}"] if row.linkage == "musl" else ["gcc"]
    flags = ["-O2", "-fPIE", "-DNDEBUG", "-DMI_MALLOC_OVERRIDE", "-fno-builtin-malloc"]
    return compiled("mimalloc", [*compiler, *flags, f"-I{folder}/include"],
                    [folder / "src/static.c"])[0]


def system_file(name: str) -> Path:
    return Path(run("gcc", f"-print-file-name={name}").strip()).resolve()


def allocator_arguments(row: Row, directory: Path) -> list[Word]:
    """They go first in the link. A shared library is copied, to be the program's alone."""
    if row.allocator not in SHARED_ALLOCATORS:
        return []
    if row.linkage == "dynamic":
        name = SHARED_ALLOCATORS[row.allocator]
        return ["-Wl,-rpath,$ORIGIN,--push-state,--no-as-needed",
                shutil.copy(system_file(name), directory / name), "-Wl,--pop-state"]
    if row.allocator == "mimalloc":
        return [static_mimalloc(row)]
    return ["-Wl,-u,malloc", system_file(STATIC_ALLOCATORS[row.allocator])]


def link_arguments(row: Row) -> list[str]:
    """They go last in the link."""
    arguments = [f"-fuse-ld={row.linker}"]
    if row.is_static:
        # musl-gcc always names one, and mold obeys.
        arguments.append("-Wl,--no-dynamic-linker")
    if row.debug == "compressed":
        arguments.append("-Wl,--compress-debug-sections=zlib")
    if row.is_static and row.allocator in STATIC_ALLOCATORS:
        arguments += ["-Wl,-Bstatic,--start-group", "-lstdc++", "-lm", "-lgcc", "-lgcc_eh", "-lc",
                      "-Wl,--end-group"]
    return arguments


def build_c(row: Row, directory: Path) -> None:
    is_pie = row.position == "pie"
    flags = [*C_OPTIMISATION[row.optimisation], *C_DEBUG[row.debug],
             "-fPIE" if is_pie else "-fno-PIE"]
    # Neither packer takes gcc's DWARF 5: binutils' is too old, and LLVM's never ends.
    packer = "dwp" if row.compiler == "gcc" else "llvm-dwp-19"
    if (row.debug, packer) == ("packed", "dwp"):
        flags.append("-gdwarf-4")
    c, compiler = compiler_of(row, "c") + flags, compiler_of(row, row.language) + flags
    library, library_flags = library_of(row.program)
    objects = compiled("driver", [*c, f"-I{ROOT}/include"], [SOURCES / "driver.c"])
    objects += compiled(row.program, compiler + library_flags,
                        list(SOURCES.glob(f"{row.program}.c*")))
    if library:
        objects += compiled(row.program, c + library_flags, library)
    kind = "-static-pie" if is_pie else "-static"
    if not row.is_static:
        kind = "-pie" if is_pie else "-no-pie"
    program = directory / row.program
    run(*compiler, kind, "-o", program, *allocator_arguments(row, directory), *objects, "-lm",
        *link_arguments(row), cwd=directory)
    if row.debug == "packed":
        # The prefix map hides the compiler's .dwo files, and those that LTO wrote are removed.
        linked = list(directory.glob("*_dwo/*.dwo"))
        parts = [part for path in objects if (part := path.with_suffix(".dwo")).exists()]
        run(packer, "-o", f"{program}.dwp", *map(str, linked or parts))
        for part in linked:
            part.unlink()


def build_rust(row: Row, directory: Path) -> None:
    profile = [*RUST_OPTIMISATION[row.optimisation], *RUST_DEBUG[row.debug], f"panic='{row.panic}'"]
    flags = ["-Zunstable-options", f"-Csymbol-mangling-version={row.mangling}"]
    if row.position == "nopie":
        flags.append("-Crelocation-model=static")
    final_flags = ["-Clinker-features=-lld", "-Clink-self-contained=-linker",
                   *(["-Ctarget-feature=+crt-static"] if row.is_static else []),
                   *(f"-Zpre-link-arg={word}" for word in allocator_arguments(row, directory)),
                   *(f"-Clink-arg={word}" for word in link_arguments(row))]
    features = CRATES[row.program] + (",own-allocator" if row.allocator == "own" else "")
    # Rows that differ only in the last step share the compiled dependencies.
    target = cached("objects/cargo", (row.program, profile, flags), lambda _: None)
    with open(target / "done") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("env", "RUSTC_BOOTSTRAP=1", f"RUSTFLAGS={' '.join(flags)}", "cargo", "rustc",
            "--release", "--locked", "--jobs=1", "--manifest-path", MANIFEST,
            "--target-dir", target, "--bin", row.program, "--features", features,
            *(f"--config=profile.release.{setting}" for setting in profile), "--", *final_flags)
        for path in (target / "release").glob(f"{row.program}*"):
            if path.suffix != ".d":
                shutil.copy(path, directory)


def unstripped(program: Path) -> Path:
    original = program.with_suffix(".unstripped")
    return original if original.exists() else program


def without_debug_information(program: Path) -> Path:
    """A copy with all symbols, for valgrind and gdb, which cannot read every form of DWARF 5."""
    return program.with_suffix(".symbols")


def plain_twin(row: Row) -> Row:
    """The same code, with a libc and an allocator that are in no way part of the executable."""
    allocator = row.allocator if row.linkage == "dynamic" and row.allocator != "own" else "libc"
    return row._replace(linkage="dynamic", allocator=allocator)


def unoptimised_twin(row: Row) -> Row:
    """Many rows share one."""
    return row._replace(compiler="clang14" if row.compiler != "rustc" else "rustc",
                        optimisation="O0", linker="lld", position="pie", linkage="dynamic",
                        debug="full", allocator="libc", start="launched", user="root",
                        engine="inproc")


def build(row: Row) -> Path:
    """Returns the executable, which only this row runs."""
    def make(directory: Path) -> None:
        program = directory / row.program
        (build_rust if row.language == "rust" else build_c)(row, directory)
        if row.debug in ("nodebug", "stripped"):
            # Rust's and musl's libraries bring their own.
            run("objcopy", "--strip-debug", program)
        run("objcopy", "--strip-debug", "--keep-section=.debug_frame", program,
            without_debug_information(program))
        if row.debug == "stripped":
            run("strip", "-o", program, program.rename(program.with_suffix(".unstripped")))

    sources = [*SOURCES.glob(f"{row.program}.*"), *SOURCES.glob("driver.*"),
               *SOURCES.glob("Cargo.*"), ROOT / "include/probe.h", *ROOT.glob("rust/src/*.rs"),
               Path(__file__)]
    compiler = COMPILERS.get(row.compiler, ["rustc"])[0]
    inputs = (version_of(compiler), [path.read_bytes() for path in sorted(sources)])
    return cached(row.name, inputs, make) / row.program
