/* One function among those of its name: what namesakes.c and inlined_namesakes.c share. */
#pragma once

#include "elf/namesakes.h"

typedef VEC(struct namesake *) namesake_list;

struct namesake {
	/* It has a symbol, or else is inlined. */
	struct symbol *symbol;
	struct debug_unit *unit;
	Dwarf_Die entry;
	/* Mangled, or NULL. */
	const char *linkage;
	char *name;
	uint64_t name_hash;
	bool is_placed;
	struct source_extent extent;
	/* Another of the same function, up to the one that stands for it. */
	struct namesake *twin;
	uint64_t identity;
	/* NULL until it is settled. */
	char *shown;
	/* For a symbol: what its instances go by. */
	char *general;
	/* For one that is inlined: those that it was found with. */
	const namesake_list *group;
};

/*
 * Appends the symbols of a stem, or with `raw` those that begin as it does, for which no other has
 * to be demangled. A `name_hash` of 0 stands for any.
 */
void namesakes_find_symbols(struct namesakes *namesakes, const char *raw, uint64_t stem,
			    uint64_t name_hash, namesake_list *found);
void namesake_place(struct namesakes *namesakes, struct namesake *namesake);
/* False for a closure under legacy mangling, which does not number those of a function. */
bool has_rust_path(const char *linkage, const char *name);
/* Whether it is a Rust function for which no namesakes are sought, but for its crate's version. */
bool is_known_by_path(struct namesakes *namesakes, const char *linkage, const char *name);
/* All have one name. Those that are settled stay as they are. */
void namesakes_settle(struct namesakes *namesakes, const namesake_list *group);
const char *namesake_with_version(struct namesakes *namesakes, struct namesake *function,
				  const char *name);
