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

/* Sets `*ref` to a zeroed block, unless another got there first. NULL if out of room. */
void *allocate_block(block_ref *ref, size_t size);
/* The same for a ref that another process may have set. */
void *find_or_allocate_block(block_ref *ref, size_t size);

/* Has rust_perf report a gap. The end of a long text is kept. */
void post_notice(enum notice_kind kind, const char *text);
/* For the hit path: posts only while `*was_posted` is false. */
void post_notice_once(bool *was_posted, enum notice_kind kind);
