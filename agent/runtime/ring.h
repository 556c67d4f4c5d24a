/* Writes a thread's events into its ring. Part of the hit path: `thread` is the calling one. */
#pragma once

#include "agent/runtime/slots.h"
#include "core/agent_rings.h"
#include "core/machine.h"

SHARED bool ring_has_room(struct thread_state *thread)
{
	return LIKELY(thread->ring.generation == runtime.identity->generation &&
		      thread->ring.limit &&
		      (int64_t)thread->ring.shared->head < (int64_t)thread->ring.limit);
}

/* NULL unless the thread has one in this process. */
SHARED struct ring *ring_if_open(const struct thread_state *thread)
{
	return thread->ring.generation && thread->ring.generation == runtime.identity->generation
		       ? thread->ring.shared
		       : NULL;
}

/* Whether the caller is a child that runs beside the thread. Its hits are a gap, which this posts.
 */
bool is_concurrent_child(const struct thread_state *thread);
/* For a thread that is about to make one. The caller must then send hits to the slow path. */
void share_state_with_child(void);

/* Waits a bounded time for the writer. If that fails, it counts one event as lost. */
bool ring_make_room(struct thread_state *thread);

SHARED bool ring_find_room(struct thread_state *thread)
{
	return ring_has_room(thread) || ring_make_room(thread);
}

SHARED void ring_fill(struct thread_state *thread, uint64_t position, enum item_kind kind,
		      uint64_t time, uint64_t payload)
{
	struct ring_item *item =
		&thread->ring.shared->items[position & (thread->ring.capacity - 1)];

	/* The reader's processor has these lines from the last lap, and is slow to give them up. */
	prefetch_for_writing(item + ITEMS_AHEAD);
	item->payload = payload;
	__atomic_store_n(&item->stamp,
			 time << STAMP_TIME_SHIFT | lap_bit(position, thread->ring.capacity) | kind,
			 __ATOMIC_RELEASE);
}

/* These two need room. */
SHARED void ring_put(struct thread_state *thread, enum item_kind kind, uint64_t time,
		     uint64_t payload)
{
	ring_fill(thread, fetch_add_on_this_thread(&thread->ring.shared->head, 1), kind, time,
		  payload);
}

SHARED void ring_put_long(struct thread_state *thread, enum item_kind kind, uint64_t time,
			  uint64_t extra, uint64_t payload)
{
	uint64_t position = fetch_add_on_this_thread(&thread->ring.shared->head, 2);

	ring_fill(thread, position, ITEM_EXTRA, time, extra);
	ring_fill(thread, position + 1, kind, time, payload);
}

/* Records that the thread has lived until now, and its name, if it has a ring. */
void ring_tell_time(struct thread_state *thread);
/* The same, for a thread that is about to give up its slot. */
void ring_close(struct thread_state *thread);
