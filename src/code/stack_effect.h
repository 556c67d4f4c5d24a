/* What one instruction does to the stack pointer and the frame pointer. Any thread may ask. */
#pragma once

#include "code/instruction.h"

enum { LONGEST_INSTRUCTION_BYTES = 15 };

/* A value, in terms of the two registers as they were where the code was entered. */
struct stack_value {
	enum { BASE_UNKNOWN, BASE_SP, BASE_FP } base;
	/* It is the word that lay at that address. */
	bool is_loaded;
	int64_t offset;
};

struct stack_registers {
	struct stack_value sp;
	struct stack_value fp;
	/* Where the first frame pointer was stored. */
	struct stack_value fp_slot;
};

#define ENTERED_STACK_REGISTERS \
	((struct stack_registers){.sp = {.base = BASE_SP}, .fp = {.base = BASE_FP}})

/*
 * Applies the instruction, with a call taken to have returned, and gives its address, length, flow,
 * condition, target and padding. The length is 0 if it is none. On arm64 nothing stays known.
 */
struct instruction follow_instruction(int machine, const unsigned char *bytes, size_t size,
				      uint64_t address, struct stack_registers *registers);
