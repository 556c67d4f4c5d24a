"""System calls, against strace."""

import re
from collections import Counter

from builds import EXIT_STATUS
from checks.counts import totals_of
from subject import Subject, arguments
from tally import Tally
from tools import run

NEVER_RETURN = {"exit", "exit_group"}
# How often an allocator makes them depends on where the kernel has put its memory.
OF_ALLOCATORS = {"mmap", "munmap", "mprotect", "madvise"}


def check_system_calls(subject: Subject, tally: Tally) -> None:
    """Those before the gate may be the loader's, or come before the attach."""
    log = subject.product.scratch / "strace.log"
    run("strace", "-f", "-qq", "-o", log, subject.program, *arguments(), status=EXIT_STATUS)
    early, late = (Counter(re.findall(r"^\d+ +(\w+)\(", part, re.M))
                   for part in re.split(r"read\(0,.*", log.read_text()))
    totals = totals_of(subject.product.time(["-b", "syscall:*"], arguments(), engine="inproc"))
    ours = Counter({span.removeprefix("syscall:"): total["count"]
                    for span, total in totals.items()})
    if subject.row.start == "attached":
        early.clear()
    else:
        for name in ("write", "writev"):
            late[name] += early.pop(name, 0)
        late["read"] += 1
    for name in {*ours, *late} - NEVER_RETURN - OF_ALLOCATORS:
        # The attach restarts the read of the gate, behind its hook or before.
        leeway = early[name] + (name == "read" and subject.row.start == "attached")
        tally.expect(0 <= ours[name] - late[name] <= leeway,
                     f"{name}: {ours[name]}, and the judge has {late[name]} and {leeway} early")
    tally.require(1)
