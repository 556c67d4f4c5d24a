"""The ways to build and run a program, and rows that have every possible pair of them."""

from collections import Counter
from itertools import combinations, cycle, product
from typing import Iterator, NamedTuple

# Of a choice that only Rust has, the other languages take this one.
NOT_RUST = "-"

CHOICES = {
    "language": ["c", "c++", "rust"],
    "compiler": ["gcc", "clang14", "clang19", "rustc"],
    "optimisation": ["O0", "Os", "O2", "lto"],
    "linker": ["bfd", "lld", "mold"],
    "position": ["pie", "nopie"],
    "linkage": ["dynamic", "static", "musl"],
    "debug": ["full", "lines", "split", "packed", "compressed", "nodebug", "stripped"],
    "mangling": ["legacy", "v0", NOT_RUST],
    "panic": ["unwind", "abort", NOT_RUST],
    "allocator": ["libc", "jemalloc", "mimalloc", "tcmalloc", "own"],
    "start": ["launched", "attached"],
    "user": ["root", "nobody"],
    "engine": ["inproc", "kernel"],
}

# A language's programs take turns. SQLite takes the longest to compile.
PROGRAMS = {
    "c": ["lua"] * 5 + ["sqlite"],
    "c++": ["json"],
    "rust": ["markdown", "regex", "serde"],
}


class Row(NamedTuple):
    program: str
    language: str
    compiler: str
    optimisation: str
    linker: str
    position: str
    linkage: str
    debug: str
    mangling: str
    panic: str
    allocator: str
    start: str
    user: str
    engine: str

    @property
    def name(self) -> str:
        return "-".join(word for word in (self.program, *self[2:]) if word != NOT_RUST)

    @property
    def is_static(self) -> bool:
        """With musl, a PIE is linked dynamically and any other program statically."""
        return self.linkage == "static" or (self.linkage, self.position) == ("musl", "nopie")


Choice = tuple[str, str]
Pair = frozenset[Choice]

# What CI runs. It has each program and each single choice.
SLICE = [Row(*line.split()) for line in """
    lua      c    gcc     O2  bfd  pie   dynamic split      -      -      tcmalloc launched nobody inproc
    lua      c    clang19 Os  lld  nopie musl    compressed -      -      libc     attached root   inproc
    sqlite   c    clang14 O0  mold nopie static  nodebug    -      -      jemalloc launched root   kernel
    json     c++  gcc     O2  mold pie   dynamic full       -      -      mimalloc launched root   inproc
    json     c++  clang19 lto lld  pie   dynamic stripped   -      -      libc     attached root   kernel
    markdown rust rustc   O2  lld  pie   dynamic lines      legacy unwind own      launched nobody inproc
    regex    rust rustc   lto bfd  pie   static  packed     v0     abort  libc     attached nobody inproc
    serde    rust rustc   O0  mold nopie dynamic full       v0     unwind jemalloc launched root   inproc
""".strip().splitlines()]  # noqa: E501

RUST = "language=rust compiler=rustc mangling=legacy,v0 panic=unwind,abort allocator=own"
C_FAMILY = f"language=c,c++ compiler=gcc,clang14,clang19 mangling={NOT_RUST} panic={NOT_RUST}"

# No row has a choice from each of a rule's groups. Rules with three groups forbid no pair.
IMPOSSIBLE = [
    ("one is Rust's, and the other is not", RUST, C_FAMILY),
    ("only rustup has Rust's library for musl", "linkage=musl", RUST),
    ("Debian has no C++ library for musl", "linkage=musl", "language=c++"),
    ("Debian builds these for glibc", "linkage=musl", "allocator=jemalloc,tcmalloc"),
    ("the kernel engine needs privileges", "engine=kernel", "user=nobody"),
    ("lld cannot load gcc's plugin", "compiler=gcc", "optimisation=lto", "linker=lld"),
    ("Debian 12's mold links a static Rust program that crashes",
     "compiler=rustc", "linker=mold", "linkage=static"),
    ("Debian 12's mold crashes on musl-gcc's LTO",
     "compiler=gcc", "optimisation=lto", "linker=mold", "linkage=musl"),
    ("gcc splits no debug information with LTO",
     "compiler=gcc", "optimisation=lto", "debug=split,packed"),
]


def parse_group(text: str) -> set[Choice]:
    settings = (setting.split("=") for setting in text.split())
    return {(kind, value) for kind, values in settings for value in values.split(",")}


RULES = [(reason, [parse_group(group) for group in groups]) for reason, *groups in IMPOSSIBLE]


def why_impossible(choices: set[Choice] | Pair) -> str | None:
    return next((reason for reason, groups in RULES if all(g & choices for g in groups)), None)


def choices_of(row: Row) -> set[Choice]:
    return {(kind, getattr(row, kind)) for kind in CHOICES}


def pairs_of(choices: set[Choice]) -> set[Pair]:
    return {frozenset(pair) for pair in combinations(choices, 2)}


def all_pairs() -> list[Pair]:
    return [frozenset(zip(kinds, values)) for kinds in combinations(CHOICES, 2)
            for values in product(*(CHOICES[kind] for kind in kinds))]


def completions(chosen: set[Choice], missing: set[Pair],
                uses: Counter[Choice]) -> Iterator[set[Choice]]:
    """Possible rows that have these choices. Those that cover more missing pairs come early."""
    if why_impossible(chosen):
        return
    kind = next((kind for kind in CHOICES if kind not in dict(chosen)), None)
    if kind is None:
        yield chosen
        return

    def merit(choice: Choice) -> tuple[int, int, int]:
        return (sum(frozenset((choice, other)) in missing for other in chosen),
                sum(choice in pair for pair in missing), -uses[choice])

    for choice in sorted(((kind, value) for value in CHOICES[kind]), key=merit, reverse=True):
        yield from completions(chosen | {choice}, missing, uses)


def generate_rows() -> list[Row]:
    """The slice, and then rows that are picked greedily. They are the same in every run."""
    rows = list(SLICE)
    programs = {language: cycle(names) for language, names in PROGRAMS.items()}
    missing = {pair for pair in all_pairs() if not why_impossible(pair)}
    missing -= set().union(*(pairs_of(choices_of(row)) for row in rows))
    while missing:
        need = Counter(choice for pair in missing for choice in pair)
        uses = Counter(choice for row in rows for choice in choices_of(row))
        seeds = sorted(missing, key=lambda pair: (-sum(need[c] for c in pair), sorted(pair)))
        candidates = [next(completions(set(seed), missing, uses)) for seed in seeds[:20]]
        best = max(candidates, key=lambda choices: len(pairs_of(choices) & missing))
        missing -= pairs_of(best)
        rows.append(Row(program=next(programs[dict(best)["language"]]), **dict(best)))
    return rows


def coverage_faults(rows: list[Row]) -> list[str]:
    """Pairs that are in no row and have no reason, and choices that the slice lacks."""
    faults = [f"{row.name}: {why}" for row in rows if (why := why_impossible(choices_of(row)))]
    for pair in all_pairs():
        if not why_impossible(pair) and not any(pair <= choices_of(row) for row in rows):
            faults.append(f"no row has {sorted(pair)}")
    for kind, values in [*CHOICES.items(), *(("program", names) for names in PROGRAMS.values())]:
        in_slice = {getattr(row, kind) for row in SLICE}
        faults += [f"the slice has no {kind}={value}" for value in set(values) - in_slice]
    return faults
