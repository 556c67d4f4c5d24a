#include "base/int_map.h"

#include <sys/random.h>

uint64_t int_map_multiplier = 0xbf58476d1ce4e5b9ULL;

__attribute__((constructor)) static void choose_multiplier(void)
{
	uint64_t random;

	if (getrandom(&random, sizeof(random), GRND_NONBLOCK) == sizeof(random))
		int_map_multiplier = random | 1;
}

void int_map_grow(struct int_map *map)
{
	struct int_map old = *map;

	map->capacity = old.capacity ? 2 * old.capacity : 64;
	map->entries = allocate(map->capacity, sizeof(*map->entries));
	INT_MAP_FOR (entry, old)
		*int_map_entry(map, entry->key) = *entry;
	free(old.entries);
}

void int_map_free(struct int_map *map)
{
	free(map->entries);
	*map = (struct int_map){0};
}
