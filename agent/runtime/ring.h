/* Writes the calling thread's events into its ring. Part of the hit path. */
#pragma once

#include "agent/runtime/slots.h"
#include "core/agent_rings.h"
#include "core/machine.h"

struct thread_ring {
	/* As in `this_thread`: the rest is valid while this is the process's. */
	uint64_t generation;
	struct ring *ring;
	uint64_t capacity;
	/* The head at which ring_make_room is due: the ring is full, or the name wants a look. */
	uint64_t limit;
	uint64_t first_head;
	uint64_t name[2];
	bool is_introduced;
	/* The writer was waited for in vain. */
	bool is_dropping;
};

extern __thread struct thread_ring this_ring __attribute__((tls_model("initial-exec")));

SHARED bool ring_has_room(void)
{
	return LIKELY(this_ring.generation == runtime.identity->generation && this_ring.limit &&
		      this_ring.ring->head < this_ring.limit);
}

/* Waits a bounded time for the writer. If that fails, it counts one event as lost. */
bool ring_make_room(void);

SHARED void ring_fill(uint64_t position, enum item_kind kind, uint64_t time, uint64_t payload)
{
	struct ring_item *item = &this_ring.ring->items[position & (this_ring.capacity - 1)];

	/* The reader's processor has these lines from the last lap, and is slow to give them up. */
	prefetch_for_writing(item + ITEMS_AHEAD);
	item->payload = payload;
	__atomic_store_n(&item->stamp,
			 time << STAMP_TIME_SHIFT | lap_bit(position, this_ring.capacity) | kind,
			 __ATOMIC_RELEASE);
}

/* These two need room. */
SHARED void ring_put(enum item_kind kind, uint64_t time, uint64_t payload)
{
	ring_fill(fetch_add_on_this_thread(&this_ring.ring->head, 1), kind, time, payload);
}

SHARED void ring_put_long(enum item_kind kind, uint64_t time, uint64_t extra, uint64_t payload)
{
	uint64_t position = fetch_add_on_this_thread(&this_ring.ring->head, 2);

	ring_fill(position, ITEM_EXTRA, time, extra);
	ring_fill(position + 1, kind, time, payload);
}

/* Records that the thread has lived until now, and its name, if it has a ring. */
void ring_tell_time(void);
/* The same, for a thread that is about to give up its slot. */
void ring_close(void);
