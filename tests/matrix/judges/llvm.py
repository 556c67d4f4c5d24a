"""Symbols, names and lines, by LLVM's tools."""

import json
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Iterable, NamedTuple

from judges.names import without_legacy_escapes
from tools import run


@dataclass
class Function:
    address: int
    size: int
    names: list[str] = field(default_factory=list)

    @property
    def is_cold_part(self) -> bool:
        return ".cold" in self.names[0]


class Frame(NamedTuple):
    """Only the outermost frame of an address can have several names."""
    names: list[str]
    file: str
    line: int


class Symbols:
    """The functions of a file that have a size."""

    def __init__(self, path: Path):
        self.path = path
        self.functions: dict[int, Function] = {}
        table = run("llvm-readelf-19", "--symbols", "--demangle", path)
        # LLVM gives up on some of gcc's names, which binutils can read.
        table = run("c++filt", text=table)
        pattern = r"^ *\d+: (\w+) +([1-9]\d*) I?FUNC +\w+ +\w+ +\d+ (.*)$"
        for digits, size, name in re.findall(pattern, table, re.M):
            address = int(digits, 16)
            function = self.functions.setdefault(address, Function(address, int(size)))
            function.names.append(without_legacy_escapes(name.split("@")[0]))
        self.starts = sorted(self.functions)

    def function_at(self, address: int) -> Function | None:
        function = self.functions[self.starts[bisect_right(self.starts, address) - 1]]
        return function if 0 <= address - function.address < function.size else None

    def frames_at(self, addresses: Iterable[int]) -> dict[int, list[Frame]]:
        """For each address its inlined calls, innermost first, and then its function."""
        output = run("llvm-symbolizer-19", "--output-style=JSON", "--no-debuginfod",
                     "--obj", self.path, text="".join(f"{address:#x}\n" for address in addresses))
        found = {}
        for answer in map(json.loads, output.splitlines()):
            address = int(answer["Address"], 16)
            frames = [Frame([without_legacy_escapes(frame["FunctionName"])], frame["FileName"],
                            frame["Line"]) for frame in answer["Symbol"]]
            if function := self.function_at(address):
                frames[-1].names.extend(function.names)
            found[address] = frames
        return found


@cache
def symbols_of(path: Path) -> Symbols:
    return Symbols(path)


def probe_sites(path: Path) -> dict[str, list[int]]:
    """LLVM does not decode these notes."""
    sites: dict[str, list[int]] = {}
    for name, address in re.findall(r"Name: (\w+)\s+Location: (\w+)", run("readelf", "-n", path)):
        sites.setdefault(name, []).append(int(address, 16))
    return sites


def call_instructions(path: Path) -> set[int]:
    code = run("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", path)
    calls = re.findall(r"^ *(\w+):\s+(?:addr32\s+)?(?:callq?|blr?)\s", code, re.M)
    return {int(address, 16) for address in calls}
