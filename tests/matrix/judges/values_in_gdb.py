"""Runs inside gdb. Prints the parameters of each call of some functions, and their fields.

$ENTRIES has their addresses. With $AT_ENTRY they are read there, and else behind the prologue.
"""

import json
import os
from typing import Iterator

import gdb  # type: ignore

MOST_FIELDS = 6
LONGEST_TEXT = 40


def label_of(value: gdb.Value) -> str | None:
    kind = value.type.strip_typedefs()
    if value.is_optimized_out:
        return None
    if kind.code == gdb.TYPE_CODE_BOOL or (kind.code == gdb.TYPE_CODE_INT and kind.sizeof > 1):
        return str(value) if kind.code == gdb.TYPE_CODE_BOOL else str(int(value))
    if kind.code == gdb.TYPE_CODE_ENUM:
        return str(value).split("::")[-1]
    if kind.name == "&str":
        text = value["data_ptr"].string(length=min(int(value["length"]), LONGEST_TEXT))
    elif str(kind) == "const char *":
        text = value.string() if int(value) else "NULL"
    else:
        return None
    return str(text) if 0 < len(text) < LONGEST_TEXT and text.isprintable() else None


def reachable(name: str, value: gdb.Value) -> Iterator[tuple[str, gdb.Value]]:
    yield name, value
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF):
        target = value.referenced_value()
        if target.type.strip_typedefs().code == gdb.TYPE_CODE_STRUCT and not target.type.dynamic:
            for field in target.type.fields()[:MOST_FIELDS]:
                if field.name and not field.is_base_class and hasattr(field, "bitpos"):
                    yield f"{name}.{field.name}", target[field]


def labels_in(frame: gdb.Frame) -> dict[str, str]:
    block = frame.block()
    while not block.function:
        block = block.superblock
    labels = {}
    for symbol in (symbol for symbol in block if symbol.is_argument and "#" not in symbol.name):
        try:
            for name, value in reachable(symbol.name, symbol.value(frame)):
                if (label := label_of(value)) is not None:
                    labels[name] = label
        except (gdb.error, UnicodeError):
            continue
    return labels


class Reporter(gdb.Breakpoint):  # type: ignore
    def __init__(self, entry: int, shift: int):
        block = gdb.block_for_pc(entry + shift)
        while not block.superblock.is_static:
            block = block.superblock
        if os.environ["AT_ENTRY"]:
            super().__init__(f"*{entry + shift}")
        else:
            super().__init__(function=block.function.name, qualified=True)
        for location in self.locations:
            location.enabled = block.start <= location.address < block.end
        self.entry = entry

    def stop(self) -> bool:
        frame = gdb.newest_frame()
        while frame.type() == gdb.INLINE_FRAME:
            frame = frame.older()
        print("call", json.dumps([self.entry, labels_in(frame)]))
        return False


def entry_point() -> int:
    return int(gdb.execute("info files", to_string=True).split("Entry point:")[1].split()[0], 16)


before = entry_point()
gdb.execute("starti")
for word in os.environ["ENTRIES"].split():
    try:
        Reporter(int(word), entry_point() - before)
    except (gdb.error, AttributeError):
        continue
gdb.execute("continue")
