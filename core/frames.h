/*
 * Where a start waits for an end on the same thread.
 *
 * Each thread has a span stack for each span, so spans of different names may overlap in any order.
 * A start that never ends looks like recursion, so a span stack keeps its true depth, its outermost
 * frames and a ring of the innermost ones. Past MAX_DEPTH the frames between are overwritten: the
 * outer calls and every new call are still timed.
 */
#pragma once

#include "core/portable.h"

enum {
	OUTER_FRAMES = 128,
	RING_FRAMES = 128,
	MAX_DEPTH = OUTER_FRAMES + RING_FRAMES,
};

enum frame_state { FRAME_EMPTY, FRAME_TIMED, FRAME_FILTERED };

struct frame {
	/* In the engine's own clock. */
	uint64_t start_time;
	uint32_t series : 23;
	/* A function has jumped to an entry, which is then no new call; a future, to a late label.
	 */
	uint32_t has_jumped : 1;
	uint32_t state : 8;
	union {
		/* Where it started, as hit_thread numbers it. */
		uint32_t thread;
		/* In a span stack: its stack pointer, in words. */
		uint32_t position;
	};
};

/* Field by field: a wide load of narrow stores that are still under way would stall. */
SHARED void frame_copy(struct frame *to, const struct frame *from)
{
	to->start_time = from->start_time;
	to->series = from->series;
	to->state = from->state;
	to->has_jumped = from->has_jumped;
	to->thread = from->thread;
}

struct span_stack {
	uint64_t depth;
	struct frame outermost;
	/* How many of a function's frames this thread has parked. */
	uint32_t parked;
	/* Of a probe that is nested: its innermost frame lies at this position or above. */
	uint32_t floor;
};

/* Allocated when a span stack first nests. Entry 0 is unused: that frame is in the span stack. */
struct deep_frames {
	struct frame at[MAX_DEPTH];
};

SHARED uint64_t deep_slot(uint64_t depth)
{
	uint64_t slot = depth < OUTER_FRAMES ? depth : OUTER_FRAMES + depth % RING_FRAMES;

	OPAQUE(slot);
	return slot % MAX_DEPTH;
}
