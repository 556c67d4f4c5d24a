/* The slow part of the hit path: takes slots in the shared memory. */
#pragma once

#include "agent/runtime/memory.h"

/* Above every id that the kernel gives. */
enum { MADE_UP_TIDS = 1 << 24, CACHED_BLOCKS = 64 };

struct thread_state {
	/* Valid while `generation` is the process's. NULL if there was no room. */
	struct thread_block *block;
	uint64_t generation;
	struct thread_slot *slot;
	/* 0 until it is asked for. */
	uint32_t tid;
	/* Under callgrind: how many of the spans are open. */
	uint32_t open_spans;
	/* By series, modulo its length. One word each, so that a signal handler sees all or
	 * nothing. */
	struct series_block *recent_blocks[CACHED_BLOCKS];
};

/* Initial-exec: any other model calls into the dynamic linker, which may allocate. */
extern __thread struct thread_state this_thread __attribute__((tls_model("initial-exec")));

SHARED bool has_own_slot(void)
{
	return LIKELY(this_thread.generation == runtime.identity->generation &&
		      this_thread.generation);
}

/* MAX_AGENT_THREADS if there was no room. */
SHARED uint32_t thread_slot_index(void)
{
	return this_thread.slot ? (uint32_t)(this_thread.slot - runtime.shared->threads)
				: MAX_AGENT_THREADS;
}

/* Gives `this_thread` a slot in this process, if there is room. */
SLOW_PATH void take_thread_slot(void);
/* NULL if the thread has none, and none is or can be made. */
SLOW_PATH struct series_block *look_up_series(uint32_t series, bool create);
SLOW_PATH void *allocate_on_hit(block_ref *ref, size_t size);

uint32_t thread_id(void);
