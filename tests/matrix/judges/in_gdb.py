"""Runs inside gdb. Prints the address and the file of each frame of the stopped program."""

import re

import gdb  # type: ignore

with open(f"/proc/{gdb.selected_inferior().pid}/maps") as maps:
    mappings = [(int(start, 16), int(end, 16), path) for start, end, path
                in re.findall(r"^(\w+)-(\w+) [^/\n]*(/.*)$", maps.read(), re.M)]


def load_address(path: str) -> int:
    with open(path, "rb") as file:
        is_moved = file.read(17)[16] == 3  # ET_DYN
    return min(start for start, _, other in mappings if other == path) if is_moved else 0


frame = gdb.newest_frame()
while frame:
    for start, end, path in mappings:
        if start <= frame.pc() < end and frame.type() == gdb.NORMAL_FRAME:
            print("frame", frame.pc() - load_address(path), path)
    frame = frame.older()
