/* What a file's symbols and unwind tables say of the code at an address. */
#pragma once

#include <elfutils/libdw.h>

#include "elf/symbols.h"

struct code_map {
	const struct elf_file *file;
	symbol_table symbols;
	/* NULL if there are none. */
	Dwarf_CFI *unwind_rules;
};

struct code_part {
	uint64_t start;
	uint64_t end;
};

enum frame_shape {
	SHAPE_UNKNOWN,
	/* The stack is as it was at the function's entry. */
	SHAPE_BARE,
	SHAPE_BUILT,
};

/* `file` must outlive the map. `root_fd` is as for symbol_table_read. */
void code_map_read(struct code_map *map, const struct elf_file *file, const char *path,
		   int root_fd);
void code_map_free(struct code_map *map);

enum frame_shape code_map_frame_at(const struct code_map *map, uint64_t address);

/* The range of the unwind table's entry that covers the address. Stripping leaves these. */
bool code_map_part_at(const struct code_map *map, uint64_t address, struct code_part *part);
