"""`record`, and each view of what it wrote, against callgrind."""

import json
import re
from collections import Counter, defaultdict
from xml.etree import ElementTree

from checks.counts import LEAST_FUNCTIONS
from judges.profiles import Location, pprof_stacks, uftrace_calls
from product import Product, objects
from subject import Subject, arguments
from tally import Tally

COPY_SUFFIX = re.compile(r"::h[0-9a-f]{16}|(\.(isra|constprop|llvm|lto_priv)|(?<!\.part))\.\d+")


def in_report(product: Product) -> Counter[str]:
    rows = objects(product.ask("report", "--format", "json"), "function")
    return Counter({row["name"]: row["calls"] for row in rows})


def in_replay(product: Product) -> Counter[str]:
    return Counter(re.findall(r"\] \| +(.*)\(\)(?:;| \{)", product.ask("replay")))


def in_graph(product: Product) -> Counter[str]:
    calls: Counter[str] = Counter()
    _, *nodes = re.findall(r"^[^:#]*: [ |+-]*\((\d+)\) (.*)$", product.ask("graph"), re.M)
    for count, name in nodes:
        calls[name] += int(count)
    return calls


def in_timeline(product: Product) -> Counter[str]:
    events = json.loads(product.ask("dump", "--chrome"))["traceEvents"]
    return Counter(event["name"] for event in events if event["ph"] in "BX")


def pprof_of(product: Product) -> list[tuple[int, list[Location]]]:
    product.ask("dump", "--pprof", "-o", "calls.pb.gz")
    return pprof_stacks(product.scratch / "calls.pb.gz")


def in_pprof(product: Product) -> Counter[str]:
    calls: Counter[str] = Counter()
    for count, stack in pprof_of(product):
        calls[stack[-1].name] += count
    return calls


def in_uftrace(product: Product) -> Counter[str]:
    product.ask("dump", "--uftrace", "uftrace.data")
    return uftrace_calls(product.scratch / "uftrace.data")


VIEWS = {"report": in_report, "replay": in_replay, "graph": in_graph, "timeline": in_timeline,
         "pprof": in_pprof, "uftrace": in_uftrace}


def judge_calls(subject: Subject, tally: Tally, view: str, recorded: Counter[str],
                addresses: dict[str, set[int]], unknown: set[int]) -> None:
    missing = {address for address, count in subject.calls.items() if count}
    for name, count in recorded.items():
        missing -= addresses[name]
        if not addresses[name]:
            tally.expect(False, f"{view} has {name}, and list has not")
        elif addresses[name] <= subject.calls.keys():
            expected = sum(subject.calls[address] for address in addresses[name])
            if count != expected and addresses[name] & unknown:
                tally.declared_unknown()
            else:
                tally.compare(f"{view}: calls of {name}", count, expected)
    for address in missing:
        if address in unknown:
            tally.declared_unknown()
        else:
            tally.expect(False, f"{view} lacks {subject.symbols.functions[address].names}")


def judge_callers(subject: Subject, tally: Tally, addresses: dict[str, set[int]],
                  unknown: set[int]) -> None:
    """Who called whom how often, for the functions whose every caller is recorded."""
    recorded: dict[str, Counter[str]] = defaultdict(Counter)
    for count, stack in pprof_of(subject.product):
        recorded[stack[-1].name][stack[-2].name if stack[1:] else ""] += count
    name_at = {address: name for name in recorded for address in addresses[name] - unknown}
    unsure = unknown | (name_at.keys() - subject.calls.keys())
    expected: dict[str, Counter[str]] = defaultdict(Counter)
    for (source, target), count in subject.execution.transfers.items():
        caller = subject.symbols.function_at(source)
        is_loop = caller and caller.address == target and source not in subject.code.calls
        if caller and target in name_at and not is_loop:
            expected[name_at[target]][name_at.get(caller.address, "")] += count
            # A tail call through a pointer may end its caller's call, with a warning.
            if caller.address not in name_at or source in subject.code.indirect_jumps:
                unsure.add(target)
    for name, callers in expected.items():
        is_whole = callers.total() == sum(subject.calls.get(at, 0) for at in addresses[name])
        if is_whole and not addresses[name] & unsure:
            tally.compare(f"the callers of {name}", dict(recorded[name]), dict(callers))


def judge_flame_graphs(product: Product, tally: Tally) -> None:
    """They have no counts, and leave out what is narrow."""
    names = {name.replace(";", ",") for name in in_report(product)}
    folded = {name for line in product.ask("dump", "--flame-graph").splitlines()
              for name in line.rsplit(" ", 1)[0].split(";")}
    titles = ElementTree.fromstring(product.ask("dump", "--svg")).iterfind(".//{*}svg/{*}title")
    drawn = {(title.text or "").splitlines()[0].replace(";", ",") for title in titles} - {"all"}
    for view, shown in (("folded stacks", folded), ("the flame graph", drawn)):
        tally.expect(bool(shown) and shown <= names, f"{view}: {shown - names} are in no report")


def check_record(subject: Subject, tally: Tally) -> None:
    row, product = subject.row, subject.product
    if subject.is_stripped:
        spans = ["-b", "matrix:*"]
    elif row.engine == "inproc":
        spans = []
    else:
        spans = subject.function_options(subject.calls)
    product.trace(["record", "--engine", row.engine, *spans], arguments())
    info, = objects(product.ask("info", "--format", "json"), "info")
    tally.compare("lost events", info["lost_events"], 0)
    judge_flame_graphs(product, tally)
    if subject.is_stripped:
        expected = {f"matrix:{span}": subject.probe_hits[f"{span}__end"]
                    for span in ("round", "checkpoint")}
        for view, read in VIEWS.items():
            tally.compare(view, dict(read(product)), expected)
        tally.require(len(VIEWS))
        return

    # Rows must be spelled as in `list`: with -f as the span, and else as the instance.
    addresses = defaultdict(set)
    for listed in subject.listed:
        for instance in listed["instances"]:
            name = listed["name"] if spans else COPY_SUFFIX.sub("", instance["symbol"])
            # A closure's place is in no symbol.
            if "{{closure}}@" in listed["name"] and "@" not in name:
                name += listed["name"][listed["name"].index("@"):]
            addresses[name].add(instance["address"])
    # A gap sends its reader to `list`, which names them.
    unknown = {refused["address"] for refused in subject.refused}
    if row.engine == "inproc":
        unknown |= {instance["address"] for listed in subject.listed
                    for instance in listed["instances"] if instance["needs_kernel"]}
    if not info["gaps"]:
        unknown = set()
    for view, read in VIEWS.items():
        judge_calls(subject, tally, view, read(product), addresses, unknown)
    judge_callers(subject, tally, addresses, unknown)
    tally.require(LEAST_FUNCTIONS * len(VIEWS), most_unknown_percent=20)
