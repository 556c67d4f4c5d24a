/*
 * The places at which code may be entered other than by a plain jump of its own region: symbols,
 * jumps from elsewhere, jump tables, landing pads, and addresses that are kept or computed.
 *
 * No patch may cover one, except with its first byte. Where in doubt, a place counts.
 */
#pragma once

#include "code/code_map.h"

/* An entry of the unwind table, or a symbol that has none. */
struct code_region {
	struct code_part part;
	/* The end of the padding that follows it. Known for those near a wanted one. */
	uint64_t padded_end;
	uint64_t exception_table;
	bool is_wanted;
	bool is_scanned;
	/* Its last instruction does not run on into the padding. Known if it is scanned. */
	bool is_closed;
	/* A table of jumps leads into it. */
	bool has_jump_table;
	bool has_unknown_landing_pads;
};

struct entrances {
	struct code_map *map;
	/* Sorted, and without overlaps. */
	VEC(struct code_region) regions;
	/* A bit for each byte of code, from `start`. */
	uint64_t start;
	uint64_t size;
	unsigned char *bits;
};

/* Finds only the regions. False if the code is too far apart to patch. */
bool entrances_begin(struct entrances *entrances, struct code_map *map);
void entrances_free(struct entrances *entrances);
/* NULL if no region holds the address. */
struct code_region *region_at(const struct entrances *entrances, uint64_t address);

/* Searches the whole file for the entrances of the wanted regions. For x86-64. */
void entrances_find(struct entrances *entrances);

/* The first at or after `from`, or `end` if there is none before that. */
uint64_t next_entrance(const struct entrances *entrances, uint64_t from, uint64_t end);

static inline bool is_entrance(const struct entrances *entrances, uint64_t address)
{
	uint64_t bit = address - entrances->start;

	return bit < entrances->size && entrances->bits[bit / 8] >> bit % 8 & 1;
}
