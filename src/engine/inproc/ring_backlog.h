/* Items that were moved out of a ring unread, so that its thread need not wait for room. */
#pragma once

#include "base/memory.h"
#include "core/agent_rings.h"

/* All zeros is an empty one. Each copy begins where the one before it ends. */
typedef VEC(struct ring_copy {
	/* At the places that they had in the ring. */
	struct ring_item *items;
	uint64_t start;
	uint64_t end;
}) ring_backlog;

/* The kind of an item, or a number from STAMP_LAP up for one of the lap before. */
static inline unsigned kind_at(uint64_t stamp, uint64_t tail, uint64_t capacity)
{
	return (stamp & (STAMP_LAP | STAMP_KIND_MASK)) ^ lap_bit(tail, capacity);
}

/* The position from which a reader at `tail` finds its items in the ring itself. */
uint64_t backlog_end(const ring_backlog *backlog, uint64_t tail);
/* Empties a ring that is filling up. Returns how many items it moved. */
uint64_t backlog_grow(ring_backlog *backlog, struct ring *ring, uint64_t capacity, uint64_t tail);
/* Frees the oldest copy if the reader has passed it. Returns how many items that had. */
uint64_t backlog_shrink(ring_backlog *backlog, uint64_t tail);
