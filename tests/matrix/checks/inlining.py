"""Inlined copies are counted as an unoptimised build's calls, or their row says it lacks them."""

import os

from builds import EXIT_STATUS, build, unoptimised_twin
from checks.counts import totals_of
from checks.listing import LIBRARIES
from judges.llvm import Frame
from judges.names import leaf
from product import Object
from subject import Subject, arguments
from tally import Tally

MOST_FUNCTIONS = 10
# Line tables give an inlined function no path, and a short name may be another's too.
SHORTEST_NAME = 8
# Of one build. main.py has the limit for all together.
MOST_OFF_PERCENT = 10


def identity(frame: Frame) -> tuple[str, str, int]:
    return frame.names[0], os.path.normpath(frame.file), frame.first_line


def calls(total: Object) -> int:
    return int(total["count"] + total["cut_short"] + total["abandoned"] + total["in_flight"])


def judge_marks(subject: Subject, totals: dict[str, Object], tally: Tally) -> None:
    """Where a copy has run, its function's row cannot say that none has."""
    ran = {identity(frame) for frames in subject.executed_frames.values() for frame in frames[:-1]}
    entries = subject.symbols.frames_at(subject.own_functions)
    names = [listed["name"] for listed in subject.listed
             if len(leaf(listed["name"])) >= SHORTEST_NAME and f"fn:{listed['name']}" in totals
             and any(instance["address"] in entries
                     and identity(entries[instance["address"]][-1]) in ran
                     for instance in listed["instances"])]
    for name in names[:MOST_FUNCTIONS]:
        tally.estimate(totals[f"fn:{name}"]["inlined_calls"] != 0, f"{name} has no inlined calls")


def check_inlining(subject: Subject, tally: Tally) -> None:
    pattern = "*" if subject.row.language == "c" else LIBRARIES[subject.row.program][0] + "*"
    totals = totals_of(subject.product.time(["-f", pattern, "-f", "*checkpoint"], arguments(),
                                            engine="inproc"))
    whole = next(total for span, total in totals.items() if leaf(span[3:]) == "checkpoint")
    tally.compare("the inlined calls of checkpoint", whole["inlined_calls"], 0)
    if subject.row.optimisation == "O0" or not subject.has_lines:
        return
    judge_marks(subject, totals, tally)
    # The check `functions` has callgrind judge such counts.
    subject.product.ask("-f", pattern, "--format", "json", "-o", "twin.json", "--",
                        build(unoptimised_twin(subject.row)), *arguments(), status=EXIT_STATUS)
    exact = totals_of((subject.product.scratch / "twin.json").read_text())
    for span, total in totals.items():
        if total["inlined_calls"] and span in exact:
            tally.estimate(calls(total) == calls(exact[span]),
                           f"{span}: {calls(total)}, and unoptimised {calls(exact[span])}")
    if len(tally.off) * 100 > max(tally.estimates, 30) * MOST_OFF_PERCENT:
        tally.faults += tally.off
    tally.expect(tally.estimates >= 3, f"only {tally.estimates} inlined functions are counted")
