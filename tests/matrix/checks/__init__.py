"""Each check runs on every row. A new command joins with a function, and a line in CHECKS."""

from typing import Callable, NamedTuple

from checks import (building, counts, inlining, listing, recording, sampling, stacks,
                    system_calls, values)
from subject import Subject
from tally import Tally


class Check(NamedTuple):
    judge: Callable[[Subject, Tally], None]
    # A pattern in what rust_perf writes, and a replacement that must make the check fail.
    lie: tuple[str, str] | None
    # That a stripped program's functions are refused is checked by `functions`.
    needs_symbols: bool = False


CHECKS = {
    "build": Check(building.check_build, None),
    "list": Check(listing.check_list, ("one_round", "workload")),
    "glob": Check(listing.check_glob, (r".*::scan_string.*\n", ""), needs_symbols=True),
    "probes": Check(counts.check_probes, ('"count":2,', '"count":3,')),
    "functions": Check(counts.check_functions, ('"count":2,', '"count":3,')),
    "unwinding": Check(counts.check_unwinding, ('"abandoned":2,', '"abandoned":0,'),
                       needs_symbols=True),
    "inlining": Check(inlining.check_inlining, ('"count":2,', '"count":3,'), needs_symbols=True),
    "values": Check(values.check_values, ('"label":"', '"label":"1'), needs_symbols=True),
    "syscalls": Check(system_calls.check_system_calls, ('"count":2,', '"count":3,')),
    "allocations": Check(counts.check_allocations, (r'"allocations":\d+', '"allocations":0')),
    "record": Check(recording.check_record, ('"calls":2,', '"calls":3,')),
    "slow": Check(stacks.check_slow, (r"(json\.cpp:)", r"\g<1>1")),
    "sample": Check(sampling.check_sampled_stack, (";one_round;", ";")),
    "paths": Check(sampling.check_sampled_paths, (";workload;", ";")),
}
