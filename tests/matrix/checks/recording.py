"""`record`, and each view of what it wrote, against callgrind."""

import json
import re
from collections import Counter, defaultdict

from checks.counts import LEAST_FUNCTIONS
from product import Product, objects
from subject import Subject, arguments
from tally import Tally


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


VIEWS = {"report": in_report, "replay": in_replay, "graph": in_graph, "timeline": in_timeline}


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


def check_record(subject: Subject, tally: Tally) -> None:
    row, product = subject.row, subject.product
    if subject.is_stripped:
        spans = ["-b", "matrix:*"]
    elif (row.start, row.engine) == ("launched", "inproc"):
        spans = []
    else:
        spans = subject.function_options(subject.calls)
    product.trace(["record", "--engine", row.engine, *spans], arguments())
    info, = objects(product.ask("info", "--format", "json"), "info")
    tally.compare("lost events", info["lost_events"], 0)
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
            name = listed["name"] if spans else re.sub("::h[0-9a-f]{16}", "", instance["symbol"])
            addresses[name].add(instance["address"])
    # A gap sends its reader to `list`, which names them.
    unknown = {refused["address"] for refused in subject.refused}
    if row.engine == "inproc":
        unknown |= {instance["address"] for listed in subject.listed
                    for instance in listed["instances"] if instance["needs_kernel"]}
    for view, read in VIEWS.items():
        judge_calls(subject, tally, view, read(product), addresses,
                    unknown if info["gaps"] else set())
    tally.require(LEAST_FUNCTIONS * len(VIEWS), most_unknown_percent=20)
