/* The slow part of the hit path: takes slots in the shared memory. */
#pragma once

#include "agent/runtime/memory.h"
#include "agent/runtime/thread.h"

/* Above every id that the kernel gives. */
enum { MADE_UP_TIDS = 1 << 24 };

SHARED bool has_slot(const struct thread_state *thread)
{
	return LIKELY(thread->generation == runtime.identity->generation && thread->generation);
}

/* MAX_AGENT_THREADS if there was no room. */
SHARED uint32_t thread_slot_index(const struct thread_state *thread)
{
	return thread->slot ? (uint32_t)(thread->slot - runtime.shared->threads)
			    : MAX_AGENT_THREADS;
}

/* Gives the thread a slot in this process, if there is room. */
SLOW_PATH void take_thread_slot(struct thread_state *thread);
/* NULL if the thread has none, and none is or can be made. */
SLOW_PATH struct series_block *look_up_series(struct thread_state *thread, uint32_t series,
					      bool create);
/* The same with less stack, for a hit that has a query and so goes deeper. */
OUT_OF_LINE struct series_block *look_up_series_for_query(struct thread_state *thread,
							  uint32_t series, bool create);
/* Makes the bucket the thread's, unless a thread that still has its slot owns it. */
SLOW_PATH void adopt_if_ownerless(const struct thread_state *thread, struct owned_bucket *bucket);
SLOW_PATH void *allocate_on_hit(block_ref *ref, size_t size);

/* `thread` is the calling one. */
uint32_t thread_id(struct thread_state *thread);
