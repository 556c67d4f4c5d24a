"""`sample`. One stack is gdb's, and all others must be paths that callgrind saw."""

import os
from collections import defaultdict

from builds import unstripped
from checks.listing import LIBRARIES
from checks.stacks import judge_stack, leaf_of
from judges.llvm import Frame, symbols_of
from judges.names import leaf
from judges.profiles import pprof_stacks
from judges.valgrind import OUTSIDE
from product import objects
from subject import Subject, arguments
from tally import Tally

INSTRUCTIONS = 600_000_000
HZ = "4000"


class CallGraph:
    """Which frame may lie directly under which, by their own names."""

    def __init__(self, subject: Subject):
        self.subject = subject
        self.callees: dict[str, set[str]] = defaultdict(set)
        self.calling_out: set[str] = set()
        self.tail_calls: dict[int, set[int]] = defaultdict(set)
        calls = []
        for source, target in subject.execution.transfers:
            caller, callee = self.own_start(source), self.own_start(target)
            if source in subject.code.calls and caller != OUTSIDE:
                calls.append((source, callee))
            elif caller not in (callee, OUTSIDE):
                self.tail_calls[caller].add(callee)
        for frames in subject.executed_frames.values():
            for inner, outer in zip(frames, frames[1:]):
                self.add(outer, inner.names)
        outermost = {self.own_start(address): frames[-1].names
                     for address, frames in subject.executed_frames.items()}
        for source, callee in calls:
            caller_frame = subject.executed_frames[source][0]
            for reached in self.reached_from(callee):
                if reached == OUTSIDE:
                    self.calling_out.update(map(leaf, caller_frame.names))
                else:
                    self.add(caller_frame, outermost[reached])
        self.own_names = set().union(*self.callees.values())
        self.own_names -= set(map(leaf, symbols_of(unstripped(subject.twin)).imports))

    def own_start(self, address: int) -> int:
        function = self.subject.symbols.function_at(address)
        is_own = function and function.address in self.subject.own_functions
        return function.address if function and is_own else OUTSIDE

    def add(self, caller: Frame, callee_names: list[str]) -> None:
        for name in caller.names:
            self.callees[leaf(name)].update(map(leaf, callee_names))

    def reached_from(self, function: int) -> set[int]:
        """After a tail call, its callee stands in the place of the function that was called."""
        reached = {function}
        while more := set().union(*(self.tail_calls[start] for start in reached)) - reached:
            reached |= more
        return reached


def judge_paths(subject: Subject, tally: Tally, stacks: list[list[str]]) -> None:
    graph = CallGraph(subject)
    judged = set()
    prefix, _ = LIBRARIES[subject.row.program]
    for stack in stacks:
        names = [leaf_of(subject, name) for name in stack if name != "[kernel]"]
        if "one_round" not in names:
            if stack[0] == "[cut short]":
                tally.declared_unknown()
            elif "workload" in names or any(name.startswith(prefix) for name in stack):
                tally.expect(False, f"a stack lacks one_round: {stack}")
            continue
        below = names[names.index("one_round"):]
        for caller, callee in zip(below, below[1:]):
            is_known = callee in graph.callees[caller or ""]
            # The rest is a library's. A name of libc may be the program's too, but has no path.
            is_foreign = callee not in graph.own_names or (
                callee in stack and subject.row.language != "c")
            if not is_known and is_foreign and caller in graph.calling_out:
                break
            if (caller, callee) not in judged:
                judged.add((caller, callee))
                tally.expect(is_known, f"{caller} never calls {callee}: {below}")
            if not is_known:
                break


def down_to_checkpoint(subject: Subject, names: list[str]) -> int:
    """How many frames that is. With no optimisation, its loop makes calls."""
    return [leaf_of(subject, name) for name in names].index("checkpoint") + 1


def judge_pprof(subject: Subject, tally: Tally) -> None:
    subject.product.ask("dump", "--pprof", "-o", "samples.pb.gz")
    _, heaviest = max(pprof_stacks(subject.product.scratch / "samples.pb.gz"))
    _, *callers = heaviest[:down_to_checkpoint(subject, [at.name for at in heaviest])][::-1]
    for ours, theirs in zip(callers, subject.checkpoint_stack[1:]):
        if ours.line or theirs.line:
            tally.compare(f"pprof's line of {ours.name}", (os.path.basename(ours.file), ours.line),
                          (os.path.basename(theirs.file), theirs.line))


def folded_stacks(subject: Subject) -> list[list[str]]:
    """The heaviest is last."""
    text = subject.product.ask("dump", "--flame-graph")
    lines = [line.rsplit(" ", 1) for line in text.splitlines()]
    return [stack.split(";") for stack, _ in sorted(lines, key=lambda line: int(line[1]))]


def check_sampled_stack(subject: Subject, tally: Tally) -> None:
    subject.product.trace(["sample"], arguments(1, 100_000_000))
    stack = folded_stacks(subject)[-1]
    judge_stack(subject, tally, stack[:down_to_checkpoint(subject, stack)][::-1], has_lines=False)
    rows = objects(subject.product.ask("report", "--sort", "self", "--format", "json"), "function")
    tally.compare("the report's first row", rows[0]["name"], stack[-1])
    judge_pprof(subject, tally)
    tally.require(6, most_unknown_percent=30)


def check_sampled_paths(subject: Subject, tally: Tally) -> None:
    rounds = INSTRUCTIONS * 2 // sum(subject.execution.hits.values())
    subject.product.trace(["sample", "--hz", HZ], arguments(min(rounds, 10_000)))
    judge_paths(subject, tally, folded_stacks(subject))
    tally.require(10)
