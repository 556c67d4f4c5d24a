/*
 * The rings through which the agents hand a recording's events to rust_perf. Each is a block of
 * the shared memory.
 *
 * A ring belongs to a thread slot. The thread takes a place by raising `head`, which a signal
 * handler cannot come between, and then fills it. The stamp is written last, and carries the parity
 * of the lap, so the reader can tell a place that is taken and not yet filled.
 *
 * A hit's values come before its event, a word in each item. A signal handler's items may lie
 * between them, so each word bears the number of its hit. An ITEM_VALUES then names that number,
 * and takes its place in one step with the event.
 */
#pragma once

#include "core/agent_memory.h"

enum {
	LARGE_RINGS = 64,
	LARGE_RING_ITEMS = 1 << 18,
	MAX_RINGS = LARGE_RINGS + 4096,
	ITEMS_AHEAD = 64,
	SMALL_RING_ITEMS = 1 << 14,
	/* Where memory is short. */
	LEAST_RING_ITEMS = 1 << 10,
	/* A stamp is the low bits of the time, then the lap's parity, then the kind. */
	STAMP_TIME_SHIFT = 8,
	STAMP_LAP = 0x80,
	STAMP_KIND_MASK = 0x7f,
	MAX_JUMPERS = 64,
};

/*
 * A call's payload is its callee id, and then its position: the address of its return address, in
 * words and cut to 32 bits.
 */
enum item_kind {
	ITEM_UNWRITTEN,
	ITEM_CALL,
	ITEM_RETURN,
	/*
	 * These three have the low half of the return address in place of an id. After the first,
	 * the next call at this position is a tail call. After the second it is one only if its id
	 * is the extra. The third shows that a call which has jumped is back in its caller.
	 */
	ITEM_TAIL_JUMP,
	ITEM_JUMP_AWAY,
	ITEM_BACK_IN_CALLER,
	/* From -finstrument-functions, which tells of inlined calls too. These pair by id. */
	ITEM_PAIRED_CALL,
	ITEM_PAIRED_RETURN,
	/* An exception or longjmp has left every call below the position. */
	ITEM_UNWIND,
	/* The ring has a new owner. Payload: its pid, then its tid. */
	ITEM_THREAD,
	/* The extra and the payload are the 16 bytes of the thread's name. */
	ITEM_NAME,
	/* `lost` has grown. */
	ITEM_LOSS,
	/* More payload for the next item. */
	ITEM_EXTRA,
	/* One word of a `struct kept_value`, with the number of its hit in place of the time. */
	ITEM_VALUE_WORD,
	/* The next item has values. Payload: a `union value_receipt`. */
	ITEM_VALUES,
	/* Its values are the result of a call that has jumped, if the next return there ends it. */
	ITEM_JUMPER_RESULT,
	/*
	 * Plus an `enum site_role`. Payload: the starting thread's slot, then the series. The extra
	 * is the start time, unless that is now.
	 */
	ITEM_SPAN,
};

struct ring_item {
	uint64_t payload;
	uint64_t stamp;
};

union value_receipt {
	struct {
		uint64_t hit : 48;
		uint64_t word_count : 8;
		/* An `enum kept_arguments`. */
		uint64_t kept_arguments : 8;
	};
	uint64_t bits;
};

/* The calls that have made a tail call, and whose results are yet to come. Outermost first. */
struct jumpers {
	uint32_t count;
	struct jumper {
		uint32_t position;
		uint32_t id;
		/* That of its jump, as hit_number_site gives it. */
		uint32_t site;
	} at[MAX_JUMPERS];
};

/* Positions are negative, as signed numbers, so that a ring that was emptied has no room. */
#define FIRST_RING_POSITION (UINT64_C(1) << 63)

struct ring {
	uint64_t head;
	uint64_t lost;
	/* These three are only for values, and rust_perf reads none. */
	uint64_t hits;
	/* A hit has no room for it on the stack. A kept value is the start of its label. */
	union {
		struct label label;
		struct kept_value kept;
	} value;
	struct jumpers jumpers;
	/* Written by rust_perf. */
	uint64_t tail __attribute__((aligned(BLOCK_ALIGNMENT)));
	struct ring_item items[] __attribute__((aligned(BLOCK_ALIGNMENT)));
};

SHARED bool role_needs_extra(enum site_role role)
{
	return role != ROLE_START && role != ROLE_FUTURE_START && role != ROLE_INSTANT;
}

SHARED size_t ring_bytes(uint64_t capacity)
{
	return sizeof(struct ring) + capacity * sizeof(struct ring_item);
}

SHARED uint64_t lap_bit(uint64_t position, uint64_t capacity)
{
	return position & capacity ? STAMP_LAP : 0;
}
