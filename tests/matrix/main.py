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
from contextlib import contextmanager
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Iterator

from checks import CHECKS
from choices import SLICE, Row, coverage_faults, generate_rows
from subject import Subject
from tally import Tally
from tools import Failure

MOST_FAULTS_SHOWN = 8
LONGEST_LINE = 600
LEAST_EXACT_PERCENT = 97
LEAST_ESTIMATES = 200
ROW_OF_LIES = next(row for row in SLICE if (row.program, row.debug) == ("json", "full"))


def is_wanted(title: str) -> bool:
    return bool(re.search(os.environ.get("MATRIX", ""), title))


def checks_of(row: Row) -> list[str]:
    return [name for name, check in CHECKS.items() if is_wanted(f"{row.name} {name}")
            and not (row.debug == "stripped" and check.needs_symbols)]


@contextmanager
def scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rust_perf-matrix.") as scratch:
        os.chmod(scratch, 0o777)
        yield Path(scratch)


def run_check(subject: Subject, name: str) -> Tally:
    tally = Tally()
    try:
        CHECKS[name].judge(subject, tally)
    except Failure as failure:
        tally.faults.append(str(failure))
    except Exception:
        tally.faults.append(traceback.format_exc(limit=-2))
    if len(tally.faults) > MOST_FAULTS_SHOWN:
        tally.faults[MOST_FAULTS_SHOWN:] = [f"and {len(tally.faults) - MOST_FAULTS_SHOWN} more"]
    if tally.faults:
        tally.faults += [f"$ {command}" for command in subject.product.history]
    subject.product.history.clear()
    return tally


def run_row(row: Row) -> list[tuple[str, Tally]]:
    with scratch_directory() as scratch:
        try:
            subject = Subject(row, scratch)
        except (Failure, TimeoutExpired) as failure:
            return [(f"{row.name} build", Tally(faults=[str(failure)]))]
        return [(f"{row.name} {name}", run_check(subject, name)) for name in checks_of(row)]


def faults_of_lie(name: str) -> list[str]:
    """A check must find a wrong figure, and not only break on it."""
    tally = Tally()
    with scratch_directory() as scratch:
        subject = Subject(ROW_OF_LIES, scratch)
        subject.product.lie = CHECKS[name].lie
        try:
            CHECKS[name].judge(subject, tally)
        except Exception:
            return [traceback.format_exc(limit=-2)]
    return [] if tally.faults else [f"it passes with {CHECKS[name].lie}"]


def report(title: str, faults: list[str]) -> None:
    print("not ok -" if faults else "ok -", title)
    for line in "\n".join(faults).splitlines():
        print("#  ", line[:LONGEST_LINE])
    sys.stdout.flush()


def report_estimates(tallies: list[Tally]) -> list[str]:
    """A few rows are too small a sample to hold to the limit."""
    estimates = sum(tally.estimates for tally in tallies)
    off = [fault for tally in tallies for fault in tally.off]
    exact = estimates - len(off)
    if estimates < LEAST_ESTIMATES or exact * 100 >= estimates * LEAST_EXACT_PERCENT:
        off = []
    report(f"{exact} of {estimates} counts of inlined functions equal an unoptimised build's", off)
    return off


def main() -> int:
    if os.geteuid() != 0:
        print("ok - the matrix # skip needs root: run sudo make test-matrix")
        return 0
    # Else rust_perf would launch its commands as the user behind sudo.
    for name in ("SUDO_UID", "SUDO_GID"):
        os.environ.pop(name, None)
    all_rows = generate_rows()
    rows = [row for row in (SLICE if os.environ.get("QUICK") else all_rows) if checks_of(row)]
    lies = [name for name, check in CHECKS.items() if check.lie and is_wanted(f"lies {name}")]
    if not rows and not lies:
        sys.exit("MATRIX matches no test: they are named as in \"lua-gcc-O2-bfd-... sample\"")
    print(f"1..{2 + sum(len(checks_of(row)) for row in rows) + len(lies)}")
    faults = coverage_faults(all_rows)
    report(f"{len(all_rows)} rows have every possible pair of choices", faults)
    tallies = []
    with ProcessPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        results_of_rows = pool.map(run_row, rows)
        results_of_lies = pool.map(faults_of_lie, lies)
        for results in results_of_rows:
            for title, tally in results:
                report(f"{title}: {tally.equal} equal, {tally.unknown} unknown", tally.faults)
                tallies.append(tally)
        for name, lie_faults in zip(lies, results_of_lies):
            report(f"lies {name}: a falsified result is noticed", lie_faults)
            faults += lie_faults
    faults += report_estimates(tallies)
    print(f"# {sum(tally.equal for tally in tallies)} figures are equal, and "
          f"{sum(tally.unknown for tally in tallies)} are declared unknown")
    return int(bool(faults) or any(tally.faults for tally in tallies))


if __name__ == "__main__":
    sys.exit(main())
