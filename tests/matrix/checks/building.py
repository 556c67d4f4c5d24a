"""That a row's program is what its name says, so that no choice is covered in name only."""

import re

from builds import SHARED_ALLOCATORS
from subject import Subject
from tally import Tally
from tools import run

COMPILER_MARKS = {"gcc": "GCC:", "clang14": "clang version 14", "clang19": "clang version 19",
                  "rustc": "rustc version"}
ALLOCATOR_SYMBOLS = {"jemalloc": "mallocx", "mimalloc": "mi_malloc", "tcmalloc": "tc_malloc"}


def check_build(subject: Subject, tally: Tally) -> None:
    row, program = subject.row, subject.program
    headers = run("llvm-readelf-19", "--headers", "--dynamic", "-p", ".comment", program)
    symbols = run("llvm-nm-19", subject.symbols.path)

    def has(pattern: str, text: str = headers) -> bool:
        return bool(re.search(pattern, text, re.M))

    facts = {
        "is by its compiler": (has(COMPILER_MARKS[row.compiler]), True),
        "is by lld": (has("Linker: .*LLD"), row.linker == "lld"),
        "is by mold": (has(r"\] mold "), row.linker == "mold"),
        "is a PIE": (has("Type: +DYN"), row.position == "pie"),
        "is static": (not has("program interpreter"), row.is_static),
        "has musl": (has("ld-musl") or has(" __init_libc$", symbols), row.linkage == "musl"),
        "has symbols": (has(r"\.symtab"), row.debug != "stripped"),
        "has lines": (has(r"\.debug_line "), row.debug not in ("nodebug", "stripped")),
        "is compressed": (has(r"\.debug_info .* C "), row.debug == "compressed"),
        "has a package": (program.with_suffix(".dwp").exists(), row.debug == "packed"),
        "has v0 names": (has(" _R.*checkpoint", symbols), row.mangling == "v0"),
    }
    for allocator, symbol in ALLOCATOR_SYMBOLS.items():
        is_there = has(SHARED_ALLOCATORS[allocator]) or has(f" [Tt] {symbol}$", symbols)
        facts[f"has {allocator}"] = (is_there, row.allocator == allocator)
    for fact, (found, wanted) in facts.items():
        if found != wanted:
            tally.faults.append(f"that the program {fact} is {found}")
