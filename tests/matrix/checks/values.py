"""Parameters and their fields, against gdb."""

from collections import Counter
from itertools import zip_longest

from judges.debugger import values_at
from product import objects
from subject import Subject, arguments
from tally import Tally

MOST_FUNCTIONS = 40
MOST_CALLS = 30
MOST_VALUES = 10


def check_values(subject: Subject, tally: Tally) -> None:
    if subject.row.debug in ("lines", "nodebug"):
        output = subject.product.ask("-f", "*checkpoint", "--by", "spins", "--", subject.program,
                                     *arguments(), status=1)
        tally.compare("the output of a refused run", output, "")
        return
    names = {listed["instances"][0]["address"]: listed["name"] for listed in subject.listed
             if len(listed["instances"]) == 1}
    entries = [entry for entry in names if 0 < subject.calls.get(entry, 0) <= MOST_CALLS]
    entries = entries[::len(entries) // MOST_FUNCTIONS + 1]
    # What differs between two runs is an address, a seed, or not yet written.
    once, again = (values_at(entries, subject.program, arguments(),
                             subject.row.optimisation != "O0") for _ in range(2))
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
