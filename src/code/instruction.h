/* What one machine instruction does to the flow of control. */
#pragma once

#include <stddef.h>

#include "core/site.h"

enum flow {
	FLOW_ONWARD,
	FLOW_CALL,
	FLOW_RETURN,
	FLOW_JUMP,
	FLOW_COMPUTED_JUMP,
	/* A computed jump that is known to stay in its function. */
	FLOW_SWITCH,
	FLOW_TRAP,
};

struct instruction {
	uint64_t address;
	/* Of a jump, or of an operand that is relative to the instruction; else 0. */
	uint64_t target;
	/* Of a computed jump. */
	struct arg_spec destination;
	uint8_t length;
	uint8_t flow;
	/* As in `struct function_step`. */
	uint8_t condition;
	/* It reads or writes at `target`. */
	bool touches_target;
	/* The kernel takes a probe here. */
	bool is_probeable;
	/* It marks a landing place for the processor, and would have to be single-stepped. */
	bool is_marker;
	/* It leaves the stack pointer and the arguments' registers alone. */
	bool keeps_arguments;
	/* For the caller's own use. */
	bool is_reached;
};

/* False if the bytes are no instruction of the machine, which is EM_X86_64 or EM_AARCH64. */
bool decode_instruction(int machine, const unsigned char *bytes, size_t size, uint64_t address,
			struct instruction *instruction);
