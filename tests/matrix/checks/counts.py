"""Timing: its calls against callgrind, and its allocations against dhat."""

from judges.valgrind import Execution, allocations
from product import Object, objects
from subject import Subject, arguments
from tally import Tally

ACCOUNTING = ["in_flight", "unmatched", "abandoned", "filtered", "dropped", "cut_short"]
LEAST_FUNCTIONS = 15


def totals_of(text: str) -> dict[str, Object]:
    return {total["span"]: total for total in objects(text, "total")}


def figures(total: Object) -> dict[str, int]:
    return {field: total[field] for field in ["count", *ACCOUNTING] if total[field]}


def check_probes(subject: Subject, tally: Tally) -> None:
    totals = totals_of(subject.product.time(["-b", "matrix:*"], arguments()))
    for span in ("round", "checkpoint"):
        tally.compare(span, figures(totals[f"matrix:{span}"]),
                      {"count": subject.probe_hits[f"{span}__end"]})
    tally.require(2)


def judge_functions(subject: Subject, tally: Tally, fails: bool) -> None:
    calls = subject.calls_in(Execution(subject.program, arguments(fails=fails)))
    text = subject.product.time(subject.function_options(calls), arguments(fails=fails))
    totals = totals_of(text)
    gaps = {gap["span"] for gap in objects(text, "gap")}
    for listed in subject.listed:
        span = f"fn:{listed['name']}"
        addresses = {instance["address"] for instance in listed["instances"]}
        if not addresses <= calls.keys():
            continue
        expected = sum(calls[address] for address in addresses)
        found = figures(totals[span]) if span in totals else {}
        ends = ["count", "cut_short", *(["abandoned", "in_flight"] if fails else [])]
        found["count"] = sum(found.pop(key, 0) for key in ends)
        # The check `inlining` judges those, and only the timed ones are told apart.
        found["count"] -= totals.get(span, {}).get("inlined_calls") or 0
        # The many that are never called would hide that nothing was counted.
        if not expected and not any(found.values()):
            continue
        if span in gaps and found != {"count": expected}:
            tally.declared_unknown()
        else:
            tally.compare(span, found, {"count": expected})
    timed, unseen = (sum(total[key] for total in totals.values()) for key in ("count", "cut_short"))
    tally.expect(unseen * 5 < timed, f"{unseen} calls were cut short, and only {timed} timed")
    tally.require(LEAST_FUNCTIONS, most_unknown_percent=20)


def check_functions(subject: Subject, tally: Tally) -> None:
    if subject.is_stripped:
        output = subject.product.ask("-f", "*checkpoint", "--", subject.program, *arguments(),
                                     status=1)
        tally.compare("the output of a refused run", output, "")
        tally.require(1)
    else:
        judge_functions(subject, tally, fails=False)


def check_unwinding(subject: Subject, tally: Tally) -> None:
    """A call that a longjmp, an exception or a panic leaves is still accounted for, once."""
    judge_functions(subject, tally, fails=True)


def check_allocations(subject: Subject, tally: Tally) -> None:
    """dhat cannot see into a static program or an allocator of its own, so it runs the twin."""
    text = subject.product.time(["-b", "round", "--allocations"], arguments(), engine="inproc")
    total = totals_of(text)["matrix:round"]
    busy, idle = (allocations(subject.twin, arguments(rounds)) for rounds in (2, 0))
    for field, more, less in zip(("allocations", "allocated_bytes"), busy, idle):
        if total[field] is None:
            tally.declared_unknown()
        else:
            tally.compare(field, total[field], more - less)
    # An allocator in the executable is found by its symbols, which LTO and inlining can take away.
    row = subject.row
    may_be_hidden = ((row.allocator == "own" and row.optimisation != "O0")
                     or (subject.is_stripped and (row.is_static or row.allocator == "own")))
    tally.require(*((0, 100) if may_be_hidden else (2, 0)))
