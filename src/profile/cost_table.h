/* Rows of counts, found by a key. With only `width` set, it is empty. */
#pragma once

#include "base/int_map.h"

struct cost_table {
	size_t width;
	VEC(uint64_t) keys;
	VEC(uint64_t) costs;
	/* A key's row, plus one. */
	struct int_map rows;
};

/* Finds or adds the row of a key. */
uint32_t cost_table_row(struct cost_table *table, uint64_t key);
void cost_table_free(struct cost_table *table);

/* Valid until a row is added. */
static inline uint64_t *costs_at(const struct cost_table *table, size_t row)
{
	return table->costs.items + row * table->width;
}

static inline uint64_t *costs_of(struct cost_table *table, uint64_t key)
{
	return costs_at(table, cost_table_row(table, key));
}

static inline uint64_t pair_key(uint32_t first, uint32_t second)
{
	return (uint64_t)first << 32 | second;
}

/* A sum that does not fit stays at the highest value. */
static inline void costs_add(uint64_t *sums, const uint64_t *costs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(sums[i], costs[i], &sums[i]))
			sums[i] = UINT64_MAX;
}
