"""Calls by callgrind, and allocations by dhat."""

import json
from collections import Counter
from pathlib import Path

from builds import EXIT_STATUS, cached, without_debug_information
from tools import run

# Where a call or a jump goes that leaves the executable.
OUTSIDE = -1


def output_of(tool: str, options: list[str], program: Path, arguments: list[str]) -> str:
    command = ["valgrind", "--quiet", f"--tool={tool}", f"--{tool}-out-file=output", *options,
               str(without_debug_information(program)), *arguments]
    directory = cached(f"judged/{tool}", command,
                       lambda directory: run(*command, status=EXIT_STATUS, cwd=directory))
    return (directory / "output").read_text()


class Execution:
    """What each instruction of the executable did in one run, by its address in the file."""

    def __init__(self, program: Path, arguments: list[str]):
        self.hits: Counter[int] = Counter()
        self.transfers: Counter[tuple[int, int]] = Counter()
        options = ["--dump-instr=yes", "--dump-line=no", "--collect-jumps=yes", "--skip-plt=no",
                   "--compress-pos=no", "--compress-strings=no", "--demangle=no"]
        lines = iter(output_of("callgrind", options, program, arguments).splitlines())
        executable = str(without_debug_information(program))
        file = callee_file = ""
        for line in lines:
            key, _, value = line.partition("=")
            if key == "ob":
                file = value
            elif key == "cob":
                callee_file = value
            elif key in ("calls", "jump", "jcnd"):
                count, target = value.split()
                source = int(next(lines).split()[0], 16)
                is_inside = callee_file in ("", executable)
                if file == executable:
                    self.transfers[source, int(target, 16) if is_inside else OUTSIDE] += int(
                        count.split("/")[0])
                callee_file = ""
            elif line.startswith("0x") and file == executable:
                address, count = line.split()
                self.hits[int(address, 16)] += int(count)


def allocations(program: Path, arguments: list[str]) -> tuple[int, int]:
    """Their number and their bytes, in the whole run."""
    points = json.loads(output_of("dhat", ["--num-callers=2"], program, arguments))["pps"]
    return sum(point["tbk"] for point in points), sum(point["tb"] for point in points)
