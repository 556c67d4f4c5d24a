#include "engine/inproc/ring_backlog.h"

uint64_t backlog_end(const ring_backlog *backlog, uint64_t tail)
{
	return backlog->count ? VEC_LAST(*backlog)->end : tail;
}

uint64_t backlog_grow(ring_backlog *backlog, struct ring *ring, uint64_t capacity, uint64_t tail)
{
	uint64_t start = backlog_end(backlog, tail);
	uint64_t waiting = __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE) - start;

	if (waiting < capacity / 4 || waiting > capacity)
		return 0;

	struct ring_copy copy = {allocate(capacity, sizeof(*copy.items)), start, start};

	for (; copy.end != start + waiting; copy.end++) {
		size_t place = copy.end & (capacity - 1);
		uint64_t stamp = __atomic_load_n(&ring->items[place].stamp, __ATOMIC_ACQUIRE);
		unsigned kind = kind_at(stamp, copy.end, capacity);

		if (kind == ITEM_UNWRITTEN || kind >= STAMP_LAP)
			break;
		copy.items[place] =
			(struct ring_item){LOAD_ONCE(ring->items[place].payload), stamp};
	}
	/* A place that is not filled yet holds up the rest. */
	if (copy.end - start < capacity / 4) {
		free(copy.items);
		return 0;
	}
	*VEC_ADD(*backlog) = copy;
	__atomic_store_n(&ring->tail, copy.end, __ATOMIC_RELEASE);
	return copy.end - start;
}

uint64_t backlog_shrink(ring_backlog *backlog, uint64_t tail)
{
	if (backlog->count == 0 || tail != backlog->items->end)
		return 0;

	uint64_t count = tail - backlog->items->start;

	free(backlog->items->items);
	VEC_REMOVE(*backlog, 0);
	return count;
}
