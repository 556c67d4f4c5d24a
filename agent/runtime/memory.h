/* This process's view of the shared memory: its blocks, and its notices. */
#pragma once

#include "agent/runtime/runtime.h"

/*
 * Read the ref before this. An older view stays mapped, so pointers into it stay good, but a signal
 * handler may have made a ref that only the newest one reaches.
 */
SHARED char *view_start(void)
{
	return (char *)(LOAD_ONCE(runtime.view) & ~(uintptr_t)VIEW_SIZE_MASK);
}

SHARED uint64_t view_bytes(uintptr_t view)
{
	return (uint64_t)(view & VIEW_SIZE_MASK) * VIEW_UNIT_BYTES;
}

/* Whether the view reaches this far, once it has grown if it could. */
bool view_reaches(uint64_t end);

/* What a block is for. That decides how much of the room it may take. */
enum block_use {
	/* The last eighth is kept for these, so that what is dropped can still be counted. */
	FOR_COMMON_COUNTS,
	FOR_HITS,
	/* Nothing is lost without it. */
	FOR_SPEED,
};

/* How many bytes are left for blocks that are not common counts. */
uint64_t room_left(void);

/* Sets `*ref` to a zeroed block, unless it is set, as by another process. NULL if out of room. */
void *find_or_allocate(block_ref *ref, size_t size, enum block_use use);

SHARED void *find_or_allocate_block(block_ref *ref, size_t size)
{
	return find_or_allocate(ref, size, FOR_HITS);
}

/* The same, with no call for a block that is in view. */
SHARED void *reach_block(block_ref *ref, size_t size, enum block_use use)
{
	block_ref offset = LOAD_ONCE(*ref);

	return LIKELY(offset && offset + size <= view_bytes(LOAD_ONCE(runtime.view)))
		       ? view_start() + offset
		       : find_or_allocate(ref, size, use);
}

/* Has rust_perf report a gap. The end of a long text is kept. */
void post_notice(enum notice_kind kind, const char *text);
/* For the hit path: posts only while `*was_posted` is false. */
void post_notice_once(bool *was_posted, enum notice_kind kind);
