"""`list`, against the symbol table and the notes."""

from judges.llvm import functions_like, probe_sites
from judges.names import is_short_for
from product import objects
from subject import Subject
from tally import Tally

# Of the functions that cannot be timed in process. Some of libc's are assembly that never
# returns, or jumps to computed places, and a program that is not a PIE has fewer places for relays.
MOST_LOST_SHARE = 0.0005
MOST_LOST_WITHOUT_PIE = 3
MOST_LOST_OF_LIBC = 4
# musl gives them a size of one byte, which holds no return.
STARTUP_STUBS = {"_init", "_fini"}


def symbols_of_crate(crate: str) -> str:
    """Not a foreign trait's provided methods or blanket `impl`, which demangle like its own."""
    legacy = rf"_ZN(\d+_\$LT\${crate}\.\.|{len(crate)}{crate})(?!.*\$LT\$impl)"
    v0 = rf"_R(I|N.|[MX](s[^_]*_)?)*C(s[^_]*_)?{len(crate)}{crate}"
    return f"{legacy}|{v0}"


# How the names of a program's library begin, and how their mangled symbols do.
LIBRARIES = {
    "lua": ("luaH_", "luaH_"),
    "sqlite": ("sqlite3Vdbe", "sqlite3Vdbe"),
    "json": ("nlohmann::", "_ZNK?8nlohmann"),
    "markdown": ("pulldown_cmark::", symbols_of_crate("pulldown_cmark")),
    "regex": ("regex_lite::", symbols_of_crate("regex_lite")),
    "serde": ("serde_json::", symbols_of_crate("serde_json")),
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
                if not function.is_cold_part and STARTUP_STUBS.isdisjoint(function.names)
                and subject.symbols.indirect_names.isdisjoint(function.names)}
    for listed in subject.listed:
        for instance in listed["instances"]:
            function = subject.symbols.functions.get(instance["address"])
            names = (function.names if function
                     else subject.symbols.names_with_no_size.get(instance["address"], []))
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
    instances = [instance for listed in subject.listed for instance in listed["instances"]]
    lost = [(instance["symbol"], instance["needs_kernel"]) for instance in instances
            if instance["needs_kernel"]]
    lost += [(refused["name"], refused["reason"]) for refused in subject.refused]
    allowed = (MOST_LOST_SHARE * len(instances)
               + MOST_LOST_WITHOUT_PIE * (subject.row.position == "nopie")
               + MOST_LOST_OF_LIBC * (subject.row.linkage != "dynamic"))
    tally.expect(len(lost) <= allowed,
                 f"{len(lost)} of {len(instances)} functions cannot be timed in process: {lost}")
    tally.require(40)


def check_glob(subject: Subject, tally: Tally) -> None:
    prefix, mangled = LIBRARIES[subject.row.program]
    text = subject.product.ask("list", "--functions", "-v", "--format", "json",
                               subject.program, f"{prefix}*")
    matched = {instance["address"] for listed in objects(text, "function")
               for instance in listed["instances"]}
    matched |= {refused["address"] for refused in objects(text, "refused_function")}
    in_library = functions_like(mangled, subject.symbols.path)
    for address, function in subject.symbols.functions.items():
        is_of_own_type = any(not name.startswith("<") or name.startswith(f"<{prefix}")
                             for name in function.names)
        if address in in_library and is_of_own_type and not function.is_cold_part:
            tally.expect(address in matched, f"{prefix}* does not match {function.names}")
        elif address in matched - in_library and prefix not in "".join(function.names):
            tally.expect(False, f"{prefix}* matches {function.names}")
    tally.require(3)
