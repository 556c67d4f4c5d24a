/* Units whose entries were split off into .dwo files, or into the .dwp package of those. */
#pragma once

#include "base/name_table.h"
#include "elf/debug_sections.h"

/* Set the first two, and the rest to zero. */
struct split_units {
	const char *path;
	int root_fd;
	/* As for debug_sections_read. */
	bool has_values;
	bool has_sought_package;
	struct debug_sections package;
	struct debug_bytes package_index;
	/* The .dwo files that were read, and their sections. After LTO one has several units. */
	struct name_table paths;
	VEC(struct debug_sections) files;
	VEC(struct dwarf_view) views;
};

bool is_skeleton(Dwarf_Die *unit);
/* Finds the unit that a skeleton stands for. `own` are the sections in which the skeleton lies. */
bool split_unit_find(struct split_units *units, Dwarf_Die *skeleton,
		     const struct debug_sections *own, Dwarf_Die *unit);
void split_units_free(struct split_units *units);

/* Narrows a package's sections to the unit with this id. False if its index has none. */
bool package_narrow(struct debug_sections *sections, struct debug_bytes index, uint64_t id);
