"""Parameters and their fields, against gdb."""

from collections import Counter
from itertools import zip_longest

from builds import build
from judges.debugger import values_at
from product import objects
from subject import Subject, arguments
from tally import Tally

MOST_FUNCTIONS = 40
MOST_CALLS = 30
MOST_VALUES = 10


def is_constructor(name: str) -> bool:
    """Its fields are yet to be written."""
    parts = name.split("(")[0].split("::")
    return len(parts) > 1 and parts[-1] == parts[-2]


def check_values(subject: Subject, tally: Tally) -> None:
    if subject.row.debug in ("lines", "nodebug"):
        output = subject.product.ask("-f", "*checkpoint", "--by", "spins", "--", subject.program,
                                     *arguments(), status=1)
        tally.compare("the output of a refused run", output, "")
        return
    names = {listed["instances"][0]["address"]: listed["name"] for listed in subject.listed
             if len(listed["instances"]) == 1 and not is_constructor(listed["name"])}
    entries = [entry for entry in names if 0 < subject.calls.get(entry, 0) <= MOST_CALLS]
    entries = entries[::len(entries) // MOST_FUNCTIONS + 1]
    row = subject.row
    # gdb 13 crashes on clang's packages, and finds no C++ in its split units. The code is the same.
    program = subject.program
    if row.debug in ("packed", "split") and "clang" in row.compiler:
        program = build(row._replace(debug="full"))
    is_whole_at_entry = row.compiler == "gcc" and row.optimisation != "O0"
    # What differs between two runs is an address, a seed, or not yet written.
    once, again = (values_at(entries, program, arguments(), is_whole_at_entry) for _ in range(2))
    steady = sorted((key for key, labels in once.items()
                     if labels == again.get(key) and labels.total() == subject.calls[key[0]]),
                    key=lambda key: -len(once[key]))
    parameters, fields = ([key for key in steady if ("." in key[1]) == is_field]
                          for is_field in (False, True))
    chosen = [key for pair in zip_longest(parameters, fields) for key in pair if key]
    for entry, value in chosen[:MOST_VALUES]:
        text = subject.product.time([f"--function={names[entry]}", f"--by=arg:{value}"],
                                    arguments())
        totals = [total for total in objects(text, "total") if total["count"] + total["cut_short"]]
        if any(total["inlined_calls"] for total in totals):
            continue
        tally.compare(f"{value} of {names[entry]}",
                      Counter({total["label"]: total["count"] + total["cut_short"]
                               for total in totals}), once[entry, value])
    tally.require(3)
