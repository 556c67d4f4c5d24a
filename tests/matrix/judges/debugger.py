"""Stacks and values, by gdb."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from builds import without_debug_information
from tools import Failure, run

GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off",
       "-iex", "set debug-file-directory", "-iex", "set auto-load off"]


def stack_at(probe: str, program: Path, arguments: list[str]) -> list[tuple[Path, int]]:
    """A file and an address for each frame, innermost first. A caller's lies inside its call."""
    copy = without_debug_information(program)
    output = run(*GDB, "-ex", "set backtrace past-main on", "-ex", f"break -probe-stap {probe}",
                 "-ex", "run", "-x", Path(__file__).with_name("in_gdb.py"),
                 "--args", copy, *arguments)
    frames = re.findall(r"^frame (\d+) (.*)$", output, re.M)
    if not frames:
        raise Failure(f"gdb found no stack:\n{output}")
    return [(program if Path(path) == copy else Path(path), int(address) - (depth > 0))
            for depth, (address, path) in enumerate(frames)]


def values_at(entries: list[int], program: Path, arguments: list[str],
              at_entry: bool) -> dict[tuple[int, str], Counter[str]]:
    """How often each value had each label, by the function's address and the value."""
    output = run("env", f"ENTRIES={' '.join(map(str, entries))}",
                 f"AT_ENTRY={'1' * at_entry}", *GDB, "-ex", "set disable-randomization off",
                 "-x", Path(__file__).with_name("values_in_gdb.py"), "--args", program, *arguments)
    values: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for entry, labels in map(json.loads, re.findall(r"^call (.*)$", output, re.M)):
        for value, label in labels.items():
            values[entry, value][label] += 1
    return values
