#include "profile/cost_table.h"

#include <string.h>

uint32_t cost_table_row(struct cost_table *table, uint64_t key)
{
	uint64_t *row = int_map_place(&table->rows, key);

	if (!*row) {
		*VEC_ADD(table->keys) = key;
		*row = table->keys.count;
		memset(VEC_RESERVE(table->costs, table->width), 0, table->width * sizeof(uint64_t));
		table->costs.count += table->width;
	}
	return (uint32_t)(*row - 1);
}

void cost_table_free(struct cost_table *table)
{
	VEC_FREE(table->keys);
	VEC_FREE(table->costs);
	int_map_free(&table->rows);
}
