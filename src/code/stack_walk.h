/* Turns a copy of a thread's registers and stack into frames. It needs no frame pointers. */
#pragma once

#include "code/frame_rules.h"

enum { MAX_WALKED_FRAMES = 1024, FRAME_FILE_SHIFT = 44 };

/* A file's number, and below that an address as the file is linked. */
typedef uint64_t packed_frame;
typedef VEC(packed_frame) packed_frames;

/*
 * Numbers that no file has. A frame has no room for the high bits of an address in a JIT's code, so
 * they count up from the first. The address in a frame of the second is the number of a name.
 */
enum {
	JIT_FILES = 16,
	FIRST_JIT_FILE = (1 << (64 - FRAME_FILE_SHIFT)) - 1 - JIT_FILES,
	FILE_OF_NAMES = FIRST_JIT_FILE + JIT_FILES,
};

/* The frames of file 0. */
enum { FRAME_OF_NO_FILE, FRAME_IN_KERNEL, FRAME_IN_AGENT, FRAME_CUT_SHORT, FRAME_UNSEEN };

static inline packed_frame pack_frame(uint32_t file, uint64_t address)
{
	return (uint64_t)file << FRAME_FILE_SHIFT | address;
}

static inline uint32_t frame_file(packed_frame frame)
{
	return (uint32_t)(frame >> FRAME_FILE_SHIFT);
}

static inline uint64_t frame_address(packed_frame frame)
{
	return frame & ((UINT64_C(1) << FRAME_FILE_SHIFT) - 1);
}

/* For a frame from FIRST_JIT_FILE up. */
static inline uint64_t jit_address(packed_frame frame)
{
	return frame - pack_frame(FIRST_JIT_FILE, 0);
}

/* The instructions of the program that some stubs of ours stand for. */
struct stub_map {
	uint64_t code_start;
	/* At least one. */
	VEC(struct stub_row) rows;
};

/* Where a thread in a trampoline has its own program counter, and next its own stack pointer. */
enum { TRAMPOLINE_RETURN_AT = 56 };

struct mapped_code {
	uint64_t start;
	uint64_t end;
	/* What to add to an address of the file. */
	uint64_t bias;
	/* 0 for code that belongs to no file. */
	uint32_t file;
	/* NULL if there is no file to read. */
	struct frame_rules *rules;
	/* For our own code in a running process, whose frames are FRAME_IN_AGENT. */
	const struct stub_map *stubs;
	bool is_runtime;
};

/* A process's code. Sorted, and without overlaps. */
typedef VEC(struct mapped_code) code_ranges;

struct mapped_code code_of_jit(uint64_t start, uint64_t end);
/* It takes the place of whatever it overlaps. */
void code_ranges_add(code_ranges *ranges, struct mapped_code range);
/* NULL if none holds the address. */
const struct mapped_code *code_range_at(const code_ranges *ranges, uint64_t address);

/* Appends the frames, innermost first. False unless the last is the thread's first. */
bool walk_stack(const code_ranges *ranges, struct unwind_state state,
		const struct stack_memory *stack, packed_frames *frames);
