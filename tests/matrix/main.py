#!/usr/bin/python3 -B
"""Runs each check on each row, and prints TAP.

MATRIX is a regular expression for the tests to run, which are named "ROW CHECK".
With QUICK set, only the rows of the slice are there. JOBS rows run at a time.
"""

import os
import re
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from checks import CHECKS, NEED_SYMBOLS
from choices import SLICE, Row, coverage_faults, generate_rows
from subject import Subject
from tally import Tally
from tools import Failure

MOST_FAULTS_SHOWN = 8
LONGEST_LINE = 600


def checks_of(row: Row) -> list[str]:
    return [check for check in CHECKS
            if re.search(os.environ.get("MATRIX", ""), f"{row.name} {check}")
            and not (row.debug == "stripped" and check in NEED_SYMBOLS)]


def run_check(subject: Subject, check: str) -> Tally:
    tally = Tally()
    subject.product.history.clear()
    try:
        CHECKS[check](subject, tally)
    except Failure as failure:
        tally.faults.append(str(failure))
    except Exception:
        tally.faults.append(traceback.format_exc(limit=-2))
    if len(tally.faults) > MOST_FAULTS_SHOWN:
        tally.faults[MOST_FAULTS_SHOWN:] = [f"and {len(tally.faults) - MOST_FAULTS_SHOWN} more"]
    if tally.faults:
        tally.faults += [f"$ {command}" for command in subject.product.history]
    return tally


def run_row(row: Row) -> list[tuple[str, Tally]]:
    with tempfile.TemporaryDirectory(prefix="rust_perf-matrix.") as scratch:
        os.chmod(scratch, 0o777)
        try:
            subject = Subject(row, Path(scratch))
        except Failure as failure:
            tally = Tally()
            tally.faults.append(str(failure))
            return [(f"{row.name} build", tally)]
        return [(f"{row.name} {check}", run_check(subject, check)) for check in checks_of(row)]


def report(title: str, faults: list[str]) -> None:
    print("not ok -" if faults else "ok -", title)
    for line in "\n".join(faults).splitlines():
        print("#  ", line[:LONGEST_LINE])
    sys.stdout.flush()


def main() -> int:
    if os.geteuid() != 0:
        print("ok - the matrix # skip needs root: run sudo make test-matrix")
        return 0
    # Else rust_perf would launch its commands as the user behind sudo.
    for name in ("SUDO_UID", "SUDO_GID"):
        os.environ.pop(name, None)
    rows = generate_rows()
    faults = coverage_faults(rows)
    report(f"{len(rows)} rows have every possible pair of choices", faults)
    rows = [row for row in (SLICE if os.environ.get("QUICK") else rows) if checks_of(row)]
    if not rows:
        sys.exit("MATRIX matches no test: they are named as in \"lua-gcc-O2-bfd-... sample\"")
    tallies = []
    with ProcessPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        for results in pool.map(run_row, rows):
            for title, tally in results:
                report(f"{title}: {tally.equal} equal, {tally.unknown} unknown", tally.faults)
                tallies.append(tally)
    print(f"# {sum(tally.equal for tally in tallies)} figures are equal, and "
          f"{sum(tally.unknown for tally in tallies)} are declared unknown")
    print(f"1..{len(tallies) + 1}")
    return int(bool(faults) or any(tally.faults for tally in tallies))


if __name__ == "__main__":
    sys.exit(main())
