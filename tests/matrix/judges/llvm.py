"""Symbols, names and lines, by LLVM's tools."""

import json
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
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
    first_line: int


def fully_demangled(text: str) -> str:
    """LLVM gives up on some of gcc's names, which binutils can read."""
    return run("c++filt", text=text)


class Symbols:
    """The functions of a file. Of assembly with no size, only the names are known."""

    def __init__(self, path: Path):
        self.path = path
        self.functions: dict[int, Function] = {}
        self.indirect_names: set[str] = set()
        table = run("llvm-readelf-19", "--symbols", "--demangle", path)
        table = fully_demangled(table)
        self.imports = [name.split("@")[0] for name in re.findall(r" UND (.+)$", table, re.M)]
        pattern = r"^ *\d+: (\w+) +([1-9]\d*) (I?)FUNC +\w+ +\w+ +\d+ (.*)$"
        for digits, size, is_indirect, name in re.findall(pattern, table, re.M):
            address = int(digits, 16)
            function = self.functions.setdefault(address, Function(address, int(size)))
            function.names.append(without_legacy_escapes(name.split("@")[0]))
            if is_indirect:
                self.indirect_names.add(function.names[-1])
        self.starts = sorted(self.functions)
        self.names_with_no_size: dict[int, list[str]] = {}
        for digits, name in re.findall(r"^ *\d+: (\w+) +0 FUNC +\w+ +\w+ +\d+ (.*)$", table, re.M):
            self.names_with_no_size.setdefault(int(digits, 16), []).append(name)

    def function_at(self, address: int) -> Function | None:
        function = self.functions[self.starts[bisect_right(self.starts, address) - 1]]
        return function if 0 <= address - function.address < function.size else None

    def frames_at(self, addresses: Iterable[int]) -> dict[int, list[Frame]]:
        """For each address its inlined calls, innermost first, and then its function."""
        output = run("llvm-symbolizer-19", "--output-style=JSON", "--no-debuginfod",
                     "--obj", self.path, text="".join(f"{address:#x}\n" for address in addresses))
        found = {}
        for answer in map(json.loads, fully_demangled(output).splitlines()):
            address = int(answer["Address"], 16)
            frames = [Frame([without_legacy_escapes(frame["FunctionName"])], frame["FileName"],
                            frame["Line"], frame["StartLine"]) for frame in answer["Symbol"]]
            if function := self.function_at(address):
                frames[-1].names.extend(function.names)
            found[address] = frames
        return found


@cache
def symbols_of(path: Path) -> Symbols:
    return Symbols(path)


def functions_like(pattern: str, path: Path) -> set[int]:
    """Those whose symbol begins so, as it is mangled."""
    symbols = re.findall(r"^(\w+) [TtWw] (.*)$", run("llvm-nm-19", path), re.M)
    return {int(address, 16) for address, symbol in symbols if re.match(pattern, symbol)}


def probe_sites(path: Path) -> dict[str, list[int]]:
    """LLVM does not decode these notes."""
    sites: dict[str, list[int]] = {}
    for name, address in re.findall(r"Name: (\w+)\s+Location: (\w+)", run("readelf", "-n", path)):
        sites.setdefault(name, []).append(int(address, 16))
    return sites


class Code:
    """The addresses of instructions that callgrind does not tell from plain jumps."""

    def __init__(self, path: Path):
        text = run("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", path)

        def addresses_of(pattern: str) -> set[int]:
            found = re.findall(rf"^ *(\w+):\s+(?:addr32\s+|notrack\s+)?{pattern}", text, re.M)
            return {int(address, 16) for address in found}

        self.calls = addresses_of(r"(?:callq?|blr?)\s")
        self.return_addresses = {after for before, after in pairwise(sorted(addresses_of(r"\w")))
                                 if before in self.calls}
        self.indirect_jumps = addresses_of(r"(?:jmpq?\s+\*|br\s)")
