/* Finds the frames of code that has no unwind table, by following its instructions. */
#pragma once

#include "code/stack_effect.h"
#include "code/unwind_table.h"

/* In terms of the registers at one address. The base of what was not found is unknown. */
struct frame_layout {
	struct stack_value return_slot;
	struct stack_value callers_fp;
	/* It rests on a jump that may be a switch, or on a call that may never return. */
	bool is_doubtful;
};

/* By a way from the address to its function's return. */
struct frame_layout frame_layout_ahead(const struct elf_file *file, uint64_t address,
				       bool is_return_address);
/* By a way to it from a prologue, for a function that never returns. */
struct frame_layout frame_layout_behind(const struct elf_file *file, uint64_t address);

/* The code that the call before a return address can have led to, by jumps alone. */
struct call_reach {
	/* 0 unless it is a direct call. */
	uint64_t callee;
	VEC(struct code_part) parts;
	/* It is an indirect call, or leads to an indirect tail call. */
	bool is_unbounded;
	/* It leads to an indirect jump that leaves something on the stack, as a switch does. */
	bool has_switch;
};

/* It is empty if no call ends there. Free `parts`. */
struct call_reach call_reach_before(const struct elf_file *file, uint64_t return_address);
