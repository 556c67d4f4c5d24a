/*
 * What the runtime keeps for each thread, and how a hit finds it. A way in that has TLS lends some.
 * Else the thread pointer is the key of a table.
 */
#pragma once

#include "agent/runtime/runtime.h"

enum { CACHED_BLOCKS = 64 };

/* A generation that no process has. */
#define THREAD_HAS_LEFT UINT64_MAX

struct thread_ring {
	/* As the thread's own: the rest is valid while this is the process's. */
	uint64_t generation;
	struct ring *shared;
	uint64_t capacity;
	/* The head at which ring_make_room is due: the ring is full, or the name wants a look. */
	uint64_t limit;
	uint64_t first_head;
	uint64_t name[2];
	bool is_introduced;
	/* The writer was waited for in vain. */
	bool is_dropping;
};

struct thread_state {
	/* Valid while `generation` is the process's. NULL if there was no room. */
	struct thread_block *block;
	uint64_t generation;
	struct thread_slot *slot;
	/* The slot's `tenancies`, and below that its index. No other thread ever has this. */
	uint64_t tenancy;
	/* 0 until it is asked for. */
	uint32_t tid;
	/* Under callgrind: how many of the spans are open. */
	uint32_t open_spans;
	/* It stands for all threads that found no memory for their own, and so gets no slot. */
	bool is_shared;
	struct thread_ring ring;
	/* By series, modulo its length. One word each, so a signal handler sees all or nothing. */
	struct series_block *recent_blocks[CACHED_BLOCKS];
};

SHARED uintptr_t thread_pointer(void)
{
	return (uintptr_t)__builtin_thread_pointer();
}

SLOW_PATH struct thread_state *find_thread_in_table(void);

/* Only if `runtime.thread_offset` is set. */
SHARED struct thread_state *thread_in_tls(void)
{
	return (struct thread_state *)(thread_pointer() + runtime.thread_offset);
}

SHARED struct thread_state *own_thread(void)
{
	return LIKELY(runtime.thread_offset) ? thread_in_tls() : find_thread_in_table();
}
