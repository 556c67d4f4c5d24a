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
	uint8_t length;
	uint8_t flow;
	/* As in `struct function_step`. */
	uint8_t condition;
	/* On x86-64: where in it the distance to `target` lies. */
	uint8_t distance_at;
	/* It reads or writes at `target`. */
	bool touches_target;
	/* A copy at another address can do the same, and no thread can wait inside it. */
	bool is_movable;
	/* Compilers fill gaps with it. */
	bool is_padding;
	/* It marks a landing place for the processor. */
	bool is_marker;
};

/* What takes a closer look. */
struct instruction_details {
	/* Of a computed jump. */
	struct arg_spec destination;
	/* The kernel takes a probe here. */
	bool is_probeable;
	/* The kernel runs a probed one by single-stepping, which costs several times as much. */
	bool is_stepped;
	/* It leaves the stack pointer and the arguments' registers alone. */
	bool keeps_arguments;
};

/* With an instruction's bytes, enough to decode it again at once. */
typedef uint16_t instruction_outline;

enum { DECODING_SLACK = 3 };

/*
 * Ends the outlines with a 0, early if it meets bytes that are no instruction of the machine, which
 * is EM_X86_64 or EM_AARCH64. They need room for `size` and one. Returns how many it made.
 */
size_t outline_code(int machine, const unsigned char *bytes, size_t size,
		    instruction_outline *outlines);
/* Makes an instruction of each outline. It reads up to DECODING_SLACK bytes past the last. */
void decode_code(int machine, const instruction_outline *outlines, const unsigned char *bytes,
		 uint64_t address, struct instruction *code);
struct instruction_details inspect_instruction(int machine, const unsigned char *bytes,
					       const struct instruction *instruction);

/*
 * How much stack the prologue at `bytes` takes after it has set the frame pointer. False if it sets
 * none, or aligns the stack.
 */
bool x86_bytes_below_frame_pointer(const unsigned char *bytes, size_t size, uint64_t *distance);

/* What an instruction puts in the integer registers, as far as a mov tells. */
struct register_effect {
	/* A bit for each that it changes. For a call, those that the callee may. */
	uint32_t written;
	/* The one that it copies, or NO_REGISTER. */
	uint8_t source;
	/* Else what it loads, or -1 if that is no known constant of 31 bits. */
	int64_t constant;
	/* A bit for each that it uses. On arm64, for each that it seems to name. */
	uint32_t read;
	/* The same for the first vector registers, on x86-64. */
	uint16_t vectors_written;
	uint16_t vectors_read;
};

struct register_effect register_effect_of(int machine, const unsigned char *bytes,
					  const struct instruction *instruction);

/* The register that holds where a call or a jump leads, or NO_REGISTER. */
unsigned register_of_branch(int machine, const unsigned char *bytes,
			    const struct instruction *instruction);

struct ZydisDecodedInstruction_;
enum flow x86_flow(const struct ZydisDecodedInstruction_ *decoded);

/* What an adr or adrp at that address gives. */
uint64_t arm64_adr_target(uint32_t word, uint64_t address);

static inline size_t outline_length(instruction_outline outline)
{
	return outline & 15;
}

/* Whether the next instruction may run after it. */
static inline bool falls_through(const struct instruction *instruction)
{
	return instruction->flow <= FLOW_CALL || instruction->condition;
}
