/* The regions of a file's code, and the places at which other code may enter them. */
#pragma once

#include "code/code_map.h"

/* An entry of the unwind table, or a symbol that has none. The search sets all but the first two.
 */
struct code_region {
	struct code_part part;
	uint64_t exception_table;
	/* The end of the padding that follows it. */
	uint64_t padded_end;
	/* It is instructions from end to end. */
	bool is_decoded;
	/* A table of jumps leads into it. */
	bool has_jump_table;
	/* It has an address inside itself as a plain number. */
	bool has_own_address;
	bool has_unknown_landing_pads;
	/* An instruction reads some of it. */
	bool has_data;
	/* So it may be called through a pointer, or from another file. */
	bool is_address_taken;
};

/* A call, or a jump out of its region. Both addresses count from the `start` of the code. */
struct code_edge {
	uint32_t from;
	/* For one through a slot of the GOT, the slot. */
	int32_t to;
	uint8_t length;
	bool is_call;
	/* A call through a pointer, which has no `to`. */
	bool is_computed;
};

typedef VEC(struct code_edge) code_edges;

struct branch_targets {
	struct code_map *map;
	/* Sorted, and without overlaps. */
	VEC(struct code_region) regions;
	/* A bit for each byte of code, from `start`. */
	uint64_t start;
	uint64_t size;
	unsigned char *bits;
	bool is_searched;
};

/* Finds only the regions. It finds none if the code is too far apart to patch. */
bool branch_targets_begin(struct branch_targets *branch_targets, struct code_map *map);
void branch_targets_free(struct branch_targets *branch_targets);
/* For code that lies in none. */
void add_region(struct branch_targets *branch_targets, struct code_part part);
/* NULL if no region holds the address. */
struct code_region *region_at(const struct branch_targets *branch_targets, uint64_t address);

/* Searches the whole file, unless that was done. With `edges` it does so again, and appends all. */
void branch_targets_find(struct branch_targets *branch_targets, code_edges *edges);
void mark_branch_target(struct branch_targets *branch_targets, uint64_t address);

/* The first at or after `from`, or `end` if there is none before that. */
uint64_t next_branch_target(const struct branch_targets *branch_targets, uint64_t from,
			    uint64_t end);

static inline bool is_branch_target(const struct branch_targets *branch_targets, uint64_t address)
{
	uint64_t bit = address - branch_targets->start;

	return bit < branch_targets->size &&
	       LOAD_ONCE(branch_targets->bits[bit / 8]) >> bit % 8 & 1;
}
