"""Stacks, such as those of `--slow`: frames by gdb, and names and lines by llvm-symbolizer."""

import os
import re
from collections import defaultdict
from itertools import zip_longest

from judges.llvm import Frame
from judges.names import leaf
from product import objects
from subject import Subject, arguments
from tally import Tally


def leaf_of(subject: Subject, name: str, is_exact: bool = False) -> str | None:
    """Code with no symbol goes by where its function begins, or else by its exact address.

    None if that is in another file.
    """
    unnamed = re.fullmatch(r"(.*)\+(0x\w+)", name)
    if not unnamed:
        return leaf(name)
    if unnamed[1] != subject.program.name:
        return None
    address = int(unnamed[2], 16)
    function = subject.symbols.functions.get(address)
    if is_exact:
        function = function or subject.symbols.function_at(address - 1)
    return leaf(function.names[0]) if function and subject.is_stripped else name


def judge_stack(subject: Subject, tally: Tally, stack: list[str], has_lines: bool) -> None:
    """The stack is innermost first."""
    frame: Frame | None
    if subject.row.linkage == "musl" and len(stack) == len(subject.checkpoint_stack) + 1:
        *stack, first = stack
        tally.expect(first.split("+")[0] in ("_start", subject.program.name), f"{first} is first")
    functions: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for text, frame in zip_longest(stack, subject.checkpoint_stack):
        if text is None or frame is None:
            tally.expect(False, f"the stack has {text}, where the judge has {frame}")
            return
        parts = re.fullmatch(r"(.*) \((\S+):(\d+)\)", text) if has_lines else None
        name = leaf_of(subject, parts[1] if parts else text, is_exact=has_lines)
        if name is None and not any(frame.names):
            tally.declared_unknown()
        elif name in {leaf(other) for other in frame.names}:
            tally.expect(True, "")
        else:
            tally.expect(False, f"the stack has {text}, where the judge has {frame}")
            return
        # C++ overloads are one function.
        if frame.first_line and "(" not in frame.names[0]:
            functions[parts[1] if parts else text].add((frame.file, frame.first_line))
        if has_lines and (parts or frame.line):
            tally.compare(f"the line of {text}",
                          parts and (os.path.basename(parts[2]), int(parts[3])),
                          (os.path.basename(frame.file), frame.line))
    for name, places in functions.items():
        tally.expect(len(places) == 1, f"{name} is the name of each function at {sorted(places)}")


def check_slow(subject: Subject, tally: Tally) -> None:
    text = subject.product.time(["-b", "checkpoint", "--slow", "100us"], arguments(1, 5_000_000))
    slow, = objects(text, "slow")
    judge_stack(subject, tally, slow["stack"], has_lines=True)
    tally.compare("is_stack_cut", slow["is_stack_cut"], False)
    tally.require(6, most_unknown_percent=30)
