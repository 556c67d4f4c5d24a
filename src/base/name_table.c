#include "base/name_table.h"

#include <string.h>

#include "core/portable.h"

uint64_t bytes_hash(const char *text, size_t length)
{
	uint64_t hash = int_map_multiplier;

	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, text + at, length - at < sizeof(word) ? length - at : sizeof(word));
		hash = hash_mix(hash, word);
	}
	return hash;
}

uint64_t name_hash(const char *text)
{
	return bytes_hash(text, strlen(text));
}

/* `*key` becomes the text's key: its hash, or the next one up that no other text has. */
static uint32_t search(const struct name_table *table, const char *text, uint64_t *key)
{
	*key = name_hash(text);
	for (uint64_t found; (found = int_map_get(&table->numbers, *key)); ++*key)
		if (strcmp(table->texts.items[found - 1], text) == 0)
			return (uint32_t)(found - 1);
	return NO_NAME;
}

uint32_t name_table_find(const struct name_table *table, const char *text)
{
	uint64_t key;

	return search(table, text, &key);
}

uint32_t name_table_add(struct name_table *table, const char *text)
{
	uint64_t key;
	uint32_t number = search(table, text, &key);

	if (number != NO_NAME)
		return number;
	*VEC_ADD(table->texts) = copy_string(text);
	*int_map_place(&table->numbers, key) = table->texts.count;
	return (uint32_t)table->texts.count - 1;
}

void name_table_free(struct name_table *table)
{
	string_list_free(&table->texts);
	int_map_free(&table->numbers);
}
