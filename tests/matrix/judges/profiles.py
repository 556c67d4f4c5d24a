"""Reads what rust_perf writes for other tools, with those tools."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tools import run


class Location(NamedTuple):
    name: str
    file: str
    line: int


def pprof_stacks(path: Path) -> list[tuple[int, list[Location]]]:
    """Each count, with its stack from the root down."""
    samples, _, rest = run("go", "tool", "pprof", "-raw", "-symbolize=none", path).partition(
        "\nLocations\n")
    locations: dict[str, list[Location]] = {}
    pattern = r"^ *(?:(\d+): 0x\w+ M=\d+ )?(.*) (\S*):(\d+)(?::\d+)? s=\d+"
    frames: list[Location] = []
    for number, name, file, line in re.findall(pattern, rest, re.M):
        frames = locations.setdefault(number, []) if number else frames
        frames.append(Location(name, file, int(line)))
    return [(int(count), [frame for number in numbers.split() for frame in locations[number]][::-1])
            for count, numbers in re.findall(r"^ *(\d+) +\d+: ([\d ]+)$", samples, re.M)]


def uftrace_calls(directory: Path) -> Counter[str]:
    report = run("uftrace", "report", "--demangle=no", "--output-fields=call", "-d", directory)
    rows = re.findall(r"^ +(\d+)  (.*)$", report, re.M)
    return Counter({name: int(count) for count, name in rows})
