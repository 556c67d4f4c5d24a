"""A count that lacks the calls of inlined copies says so."""

import os
import re

from judges.llvm import Frame
from judges.names import leaf
from subject import Subject, arguments
from tally import Tally

MOST_FUNCTIONS = 10
# Line tables give an inlined function no path, and a short name may be another's too.
SHORTEST_NAME = 8


def identity(frame: Frame) -> tuple[str, str, int]:
    return frame.names[0], os.path.normpath(frame.file), frame.first_line


def check_inlining(subject: Subject, tally: Tally) -> None:
    inlined = {identity(frame) for frames in subject.executed_frames.values()
               for frame in frames[:-1]}
    entries = subject.symbols.frames_at(subject.own_functions)
    names = [listed["name"] for listed in subject.listed
             if len(leaf(listed["name"])) >= SHORTEST_NAME and "." not in listed["name"]
             and any(instance["address"] in entries
                     and identity(entries[instance["address"]][-1]) in inlined
                     for instance in listed["instances"])][:MOST_FUNCTIONS]
    # It is never inlined, so a warning of everything would not pass either.
    whole = next(listed["name"] for listed in subject.listed
                 if leaf(listed["name"]) == "checkpoint")
    subject.product.time(["--verbose", *(f"--function={name}" for name in [*names, whole])],
                         arguments(rounds=0))
    # What gcc splits a part off, it inlines, and that warning says too that calls are not seen.
    warnings = [line for line in subject.product.log().splitlines()
                if "inlined" in line or "gcc split" in line]
    for name in [*names, whole]:
        tally.compare(f"that {name} is also inlined",
                      any(re.search(f" {re.escape(name)}[ ,]", line) for line in warnings),
                      name != whole)
    tally.require(1)
