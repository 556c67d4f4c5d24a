/*
 * Where a function's body has its stack and frame pointers. LLVM gives the place of a parameter on
 * the stack by one of those, even where the function builds its frame only after some branches.
 */
#pragma once

#include "code/code_map.h"

struct built_frame {
	/* STACK_POINTER or FRAME_POINTER; or NO_REGISTER if the unwind table tells of no frame. */
	unsigned base;
	/* From the stack pointer at the entry. */
	int64_t offset;
};

struct built_frame find_built_frame(struct code_map *map, struct code_part function);
