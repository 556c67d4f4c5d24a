/* What the debug information tells of one function: its name, and where in the source it lies. */
#pragma once

#include "elf/debug_info.h"

/* A line in the upper half, and a column in the lower. */
typedef uint64_t source_position;

/* All zeros if nothing is known. */
struct source_extent {
	/* As its unit names it. Another unit may name it otherwise, so the hash is of the whole
	 * path. */
	const char *file;
	struct debug_unit *unit;
	uint64_t file_hash;
	/* Sorted. That of the declaration; or, with only line tables, those of its own code. */
	VEC(source_position) positions;
	/* 0 with only line tables. */
	source_position declaration;
};

static inline uint32_t position_line(source_position position)
{
	return (uint32_t)(position >> 32);
}

/* Whether line tables are all that tells it from another function of its name. */
bool is_bare(Dwarf_Die *entry);
bool is_of_c(Dwarf_Die *entry);

/* Adds what one copy of a function shows. `entry` is an inlined call. */
void extent_add_copy(struct source_extent *extent, struct debug_unit *unit, Dwarf_Die *entry);
/* The same for the function whose symbol has this range. */
void extent_add_symbol(struct source_extent *extent, struct debug_info *info, uint64_t start,
		       uint64_t end);

/*
 * A new string: the linkage name, demangled; or one that is made of the scopes around the
 * declaration; or for Rust with only line tables, of `file`.
 */
char *definition_name(struct debug_info *info, struct debug_unit *unit, Dwarf_Die *entry,
		      const char *file);
