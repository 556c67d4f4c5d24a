"""Stacks, by gdb."""

import re
from pathlib import Path

from builds import without_debug_information
from tools import Failure, run


def stack_at(probe: str, program: Path, arguments: list[str]) -> list[tuple[Path, int]]:
    """A file and an address for each frame, innermost first. A caller's lies inside its call."""
    copy = without_debug_information(program)
    output = run("gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off",
                 "-iex", "set debug-file-directory", "-iex", "set auto-load off",
                 "-ex", "set backtrace past-main on", "-ex", f"break -probe-stap {probe}",
                 "-ex", "run", "-x", Path(__file__).with_name("in_gdb.py"),
                 "--args", copy, *arguments)
    frames = re.findall(r"^frame (\d+) (.*)$", output, re.M)
    if not frames:
        raise Failure(f"gdb found no stack:\n{output}")
    return [(program if Path(path) == copy else Path(path), int(address) - (depth > 0))
            for depth, (address, path) in enumerate(frames)]
