"""One row's program, with what the judges say about it. Each is asked at most once."""

from collections import Counter
from functools import cached_property
from pathlib import Path

from builds import build, plain_twin, unstripped
from choices import Row
from judges import debugger, llvm
from judges.valgrind import Execution
from product import Object, Product, objects


def arguments(rounds: int = 2, spins: int = 0, fails: bool = False) -> list[str]:
    return [str(rounds), str(spins), str(int(fails))]


class Subject:
    def __init__(self, row: Row, scratch: Path):
        self.row = row
        self.program = build(row)
        self.is_stripped = row.debug == "stripped"
        self.has_lines = row.debug not in ("nodebug", "stripped")
        self.symbols = llvm.symbols_of(unstripped(self.program))
        self.product = Product(row, self.program, scratch)

    @cached_property
    def twin(self) -> Path:
        return build(plain_twin(self.row))

    @cached_property
    def execution(self) -> Execution:
        return Execution(self.program, arguments())

    @cached_property
    def code(self) -> llvm.Code:
        return llvm.Code(self.symbols.path)

    @cached_property
    def own_functions(self) -> set[int]:
        """Not those of libc and the allocator, which take other paths under valgrind."""
        functions = [function for function in self.symbols.functions.values()
                     if not any(name.startswith(("mi_", "_mi_")) for name in function.names)]
        if self.row.is_static:
            plain = llvm.symbols_of(unstripped(self.twin)).functions.values()
            names = {name.split(".")[0] for function in plain for name in function.names}
            in_rust = llvm.functions_like(r"_R|_ZN.*17h\w{16}E", self.symbols.path)
            return {function.address for function in functions if function.address in in_rust
                    or any(name.split(".")[0] in names for name in function.names)}
        return {function.address for function in functions}

    def calls_in(self, execution: Execution) -> dict[int, int]:
        """Of each function that only the rounds can call, so that an attach misses none."""
        idle = Execution(self.program, arguments(rounds=0))
        loops: Counter[int] = Counter()
        for (source, target), count in execution.transfers.items():
            # A jump back to the entry is no new call.
            if target in self.symbols.functions and source not in self.code.calls:
                if self.symbols.function_at(source) is self.symbols.functions[target]:
                    loops[target] += count
        return {address: execution.hits[address] - loops[address] for address in self.own_functions
                if not idle.hits[address] and not self.symbols.functions[address].is_cold_part}

    @cached_property
    def calls(self) -> dict[int, int]:
        return self.calls_in(self.execution)

    @cached_property
    def executed_frames(self) -> dict[int, list[llvm.Frame]]:
        return self.symbols.frames_at(
            address for address in self.execution.hits
            if (function := self.symbols.function_at(address))
            and function.address in self.own_functions)

    @cached_property
    def probe_hits(self) -> dict[str, int]:
        return {name: sum(self.execution.hits[address] for address in sites)
                for name, sites in llvm.probe_sites(self.program).items()}

    @cached_property
    def checkpoint_stack(self) -> list[llvm.Frame]:
        """Innermost first, with inlined calls."""
        places = debugger.stack_at("matrix:checkpoint__end", self.program, arguments(rounds=1))
        # gdb guesses where there is no unwind table, and may take a pointer for a return address.
        places[1:] = [(path, address) for path, address in places[1:]
                      if path != self.program or address + 1 in self.code.return_addresses]
        frames = {path: llvm.symbols_of(unstripped(path) if path == self.program else path)
                  .frames_at(address for other, address in places if other == path)
                  for path in {path for path, _ in places}}
        stack = [frame for path, address in places for frame in frames[path][address]]
        if self.row.linkage == "musl":
            # Its start-up code has no unwind tables, and gdb only guesses at the caller of that.
            main = next(depth for depth, frame in enumerate(stack) if "main" in frame.names)
            del stack[main + 2:]
        return stack

    @cached_property
    def listing(self) -> str:
        """The one thing here that rust_perf says. The check `list` judges it."""
        return self.product.ask("list", "--functions", "-v", "--format", "json", self.program)

    @cached_property
    def listed(self) -> list[Object]:
        """An instance's address is that of its first hook, and is made its function's."""
        listed = objects(self.listing, "function")
        for instance in (instance for entry in listed for instance in entry["instances"]):
            if function := self.symbols.function_at(instance["address"]):
                instance["address"] = function.address
        return listed

    def function_options(self, calls: dict[int, int]) -> list[str]:
        """All functions. The kernel engine takes fewer, so it gets those that are called."""
        if self.row.engine == "inproc":
            return ["-f", "*"]
        return [f"--function={listed['name']}" for listed in self.listed
                if any(calls.get(instance["address"]) for instance in listed["instances"])]

    @cached_property
    def refused(self) -> list[Object]:
        return objects(self.listing, "refused_function")
