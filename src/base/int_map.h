/* A hash map from 64-bit keys to 64-bit values. All zeros is an empty one. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct int_map {
	/* An entry whose value is 0 is free. */
	struct int_entry {
		uint64_t key;
		uint64_t value;
	} * entries;
	size_t count;
	size_t capacity;
};

/* Random, so that no file can be made to fill one chain. */
extern uint64_t int_map_multiplier;

void int_map_grow(struct int_map *map);
void int_map_free(struct int_map *map);

static inline struct int_entry *int_map_entry(const struct int_map *map, uint64_t key)
{
	unsigned __int128 product = (unsigned __int128)key * int_map_multiplier;
	size_t at = (size_t)((uint64_t)(product >> 64) ^ (uint64_t)product >> 32);

	for (;; at++) {
		struct int_entry *entry = &map->entries[at & (map->capacity - 1)];

		if (entry->key == key || !entry->value)
			return entry;
	}
}

/* 0 if the key has no value. */
static inline uint64_t int_map_get(const struct int_map *map, uint64_t key)
{
	return map->capacity ? int_map_entry(map, key)->value : 0;
}

/* The place of the key's value, until the next call. The caller makes it non-zero. */
static inline uint64_t *int_map_place(struct int_map *map, uint64_t key)
{
	if (2 * map->count >= map->capacity)
		int_map_grow(map);

	struct int_entry *entry = int_map_entry(map, key);

	map->count += !entry->value;
	entry->key = key;
	return &entry->value;
}

#define INT_MAP_FOR(entry, map)                                         \
	for (const struct int_entry *entry = (map).entries;             \
	     entry && entry != (map).entries + (map).capacity; entry++) \
		if (entry->value)
