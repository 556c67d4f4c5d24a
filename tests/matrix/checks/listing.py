"""`list`, against the symbol table and the notes."""

import re

from judges.llvm import probe_sites, v0_functions_of_other_crates
from judges.names import is_short_for
from product import objects
from subject import Subject
from tally import Tally

# A glob, and the demangled names that it must match.
GLOBS = {
    "lua": ("luaH_*", r"luaH_"),
    "sqlite": ("sqlite3Vdbe*", r"sqlite3Vdbe"),
    "json": ("nlohmann::*", r"(void |bool )?nlohmann::[^ ]*($|[<(])(?!.*>[&*]* [\w:]+[<(])"),
    "markdown": ("pulldown_cmark::*", r"<?pulldown_cmark::(?!.*<impl )"),
    "regex": ("regex_lite::*", r"<?regex_lite::(?!.*<impl )"),
    "serde": ("serde_json::*", r"<?serde_json::(?!.*<impl )"),
}


def check_list(subject: Subject, tally: Tally) -> None:
    probes = objects(subject.product.ask("list", "--format", "json", subject.program), "probe")
    sites = {probe["name"]: sorted(site["address"] for site in probe["sites"]) for probe in probes}
    for name, addresses in probe_sites(subject.program).items():
        tally.compare(f"the sites of {name}", sites.get(name), sorted(addresses))
    if subject.is_stripped:
        tally.require(4)
        return

    unlisted = {address for address, function in subject.symbols.functions.items()
                if not function.is_cold_part
                and subject.symbols.indirect_names.isdisjoint(function.names)}
    for listed in subject.listed:
        for instance in listed["instances"]:
            function = subject.symbols.functions.get(instance["address"])
            names = function.names if function else []
            # An indirect function stands for its versions, which have names of their own.
            is_version = bool(names) and listed["name"] in subject.symbols.indirect_names
            tally.expect(is_version or any(is_short_for(listed["name"], name) for name in names),
                         f"{instance['address']:#x} is {listed['name']}, and the judge has {names}")
            unlisted.discard(instance["address"])
    for address in unlisted:
        if any(refused["address"] == address for refused in subject.refused):
            tally.declared_unknown()
        else:
            tally.expect(False, f"{subject.symbols.functions[address].names} is not listed")
    tally.require(40)


def check_glob(subject: Subject, tally: Tally) -> None:
    glob, pattern = GLOBS[subject.row.program]
    text = subject.product.ask("list", "--functions", "-v", "--format", "json",
                               subject.program, glob)
    matched = {instance["address"] for listed in objects(text, "function")
               for instance in listed["instances"]}
    matched |= {refused["address"] for refused in objects(text, "refused_function")}
    foreign = v0_functions_of_other_crates(subject.symbols.path, glob.rstrip("*:"))
    for address, function in subject.symbols.functions.items():
        is_own = any(re.match(pattern, name) for name in function.names) and address not in foreign
        if is_own and not function.is_cold_part:
            tally.expect(address in matched, f"{glob} does not match {function.names}")
        elif address in matched and not any(glob.rstrip("*:") in name for name in function.names):
            tally.expect(False, f"{glob} matches {function.names}")
    tally.require(3)
