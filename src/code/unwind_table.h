/* The ranges of .eh_frame's entries, and their landing pads. libdw tells neither. */
#pragma once

#include "code/sections.h"

struct code_part {
	uint64_t start;
	uint64_t end;
};

typedef VEC(struct code_part) code_parts;

struct unwind_entry {
	struct code_part part;
	/* The address of its language-specific data, or 0. */
	uint64_t exception_table;
};

/* Sorted, and without overlaps. */
typedef VEC(struct unwind_entry) unwind_table;

void unwind_table_read(unwind_table *table, const struct sections *sections);
/* For a table that was filled by hand: sorts it, and drops what overlaps or is not code. */
void unwind_table_settle(unwind_table *table, const struct sections *sections);
/* The entry that covers the address, or NULL. */
const struct unwind_entry *unwind_table_find(const unwind_table *table, uint64_t address);

/* False if the entry's table cannot be read. */
bool each_landing_pad(const struct sections *sections, const struct unwind_entry *entry,
		      void (*visit)(void *context, uint64_t address), void *context);
