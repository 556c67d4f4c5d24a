/* What rust_perf tells the agent of an executable or library whose calls are recorded. */
#pragma once

#include <stdint.h>

/* The two libraries for recording have stubs for 2 to the power of these many edges. */
#define FEW_EDGE_BITS 17
#define MANY_EDGE_BITS 20
/* A call takes at least 5 bytes, and few are ever run; a callback may make many edges. */
#define CODE_BYTES_FOR_A_STUB 16

enum call_mark {
	/* Recording begins under it (-F), or pauses under it (-N). */
	MARK_SCOPE = 1,
	MARK_MUTE = 2,
	/* Its return address cannot be found. */
	MARK_SKIP = 4,
};

/* Where a function's return address lies when it calls mcount: 8 bytes below this. */
enum frame_base { BASE_FRAME_POINTER, BASE_STACK_POINTER, BASE_SAVED_IN_FRAME };

/* Addresses are as the file is linked. */
struct code_range {
	uint64_t start;
	uint64_t end;
	uint16_t marks;
	uint16_t frame_base;
	int32_t frame_offset;
};

struct call_plan {
	uint64_t code_start;
	uint64_t code_end;
	/* The callee id of `code_start` in events. Each file has a range of ids to itself. */
	uint32_t first_id;
	/* `ranges` holds the marked functions, and then the calls of mcount with unusual frames. */
	uint32_t function_count;
	uint64_t unusual_frame_count;
	/* Each part is sorted. */
	struct code_range ranges[];
};
