/* Numbers strings from 0 up, in the order in which they come. All zeros is an empty one. */
#pragma once

#include "base/int_map.h"

#define NO_NAME UINT32_MAX

struct name_table {
	string_list texts;
	struct int_map numbers;
};

/* It differs from run to run. */
uint64_t name_hash(const char *text);
uint64_t bytes_hash(const char *text, size_t length);

uint32_t name_table_add(struct name_table *table, const char *text);
/* NO_NAME if it was never added. */
uint32_t name_table_find(const struct name_table *table, const char *text);
void name_table_free(struct name_table *table);

static inline const char *name_text(const struct name_table *table, uint32_t number)
{
	return table->texts.items[number];
}
