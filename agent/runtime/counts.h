/*
 * The part of the hit path for a thread that lacks counts of its own. It adds to the common ones,
 * until the series has been used often enough. `block` is NULL if there was no room for one.
 */
#pragma once

#include "agent/runtime/memory.h"

/* NULL if the block has none. */
SHARED struct series_counts *own_counts(const struct series_block *block)
{
	block_ref offset = LIKELY(block) ? LOAD_ONCE(block->counts) : 0;

	if (!LIKELY(offset))
		return NULL;

	struct series_counts *counts = (void *)(view_start() + offset);

	if (!counts)
		__builtin_unreachable();
	return counts;
}

/* The common counts, or new ones of the block's own. NULL if out of room. */
struct series_counts *counts_to_use(struct series_block *block, uint32_t series);

OUT_OF_LINE void count_without_own(struct series_block *block, uint32_t series,
				   enum counter counter, int64_t change);
/* The same for a handler that saves few registers. */
SLOW_PATH void count_slowly(struct series_block *block, uint32_t series, enum counter counter,
			    int64_t change);
/* Adds one, for a handler that has no more registers to spare. */
SLOW_PATH void count_one_slowly(struct series_block *block, enum counter counter);
SLOW_PATH void add_duration_slowly(struct series_block *block, uint32_t series, bool is_poll,
				   uint64_t duration_ns);
