"""Each check runs on every row. A new command joins with a function here, and a line in CHECKS."""

from typing import Callable

from checks import counts, listing, recording, stacks
from subject import Subject
from tally import Tally

CHECKS: dict[str, Callable[[Subject, Tally], None]] = {
    "list": listing.check_list,
    "glob": listing.check_glob,
    "probes": counts.check_probes,
    "functions": counts.check_functions,
    "unwinding": counts.check_unwinding,
    "allocations": counts.check_allocations,
    "record": recording.check_record,
    "slow": stacks.check_slow,
    "sample": stacks.check_sample,
}

# These need the names of functions. That they are refused without is checked by `functions`.
NEED_SYMBOLS = {"glob", "unwinding"}
