/*
 * libdw would follow a skeleton's path itself, to any file that the target chose, and reads
 * packages only from 0.191 on. So each unit gets a view of its own here, with its part of the
 * program's tables of addresses beside its own sections.
 */
#include "elf/split_units.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"
#include "elf/debug_file.h"

enum { INDEX_HEADER_BYTES = 16, MAX_COLUMNS = 16 };

/* 0 past the end. */
static uint64_t number_at(struct debug_bytes bytes, uint64_t offset, size_t size)
{
	struct debug_bytes part = debug_bytes_part(bytes, offset, size);
	uint64_t number = 0;

	if (part.size == size)
		memcpy(&number, part.at, size);
	return number;
}

/* From 1 up, or 0. The table of ids is hashed twice, with open addressing. */
static uint64_t row_of(struct debug_bytes index, uint64_t slots, uint64_t id)
{
	for (uint64_t i = 0; i < slots; i++) {
		uint64_t slot = (id + i * (id >> 32 | 1)) & (slots - 1);
		uint64_t row = number_at(index, INDEX_HEADER_BYTES + 8 * slots + 4 * slot, 4);

		if (!row || number_at(index, INDEX_HEADER_BYTES + 8 * slot, 8) == id)
			return row;
	}
	return 0;
}

static enum debug_section section_of_column(uint64_t kind, uint64_t version)
{
	switch (kind) {
	case DW_SECT_INFO:
		return DEBUG_INFO;
	case DW_SECT_ABBREV:
		return DEBUG_ABBREV;
	case DW_SECT_STR_OFFSETS:
		return DEBUG_STR_OFFSETS;
	case DW_SECT_LOCLISTS:
		return version == 5 ? DEBUG_LOCLISTS : DEBUG_LOC;
	case DW_SECT_RNGLISTS:
		return version == 5 ? DEBUG_RNGLISTS : DEBUG_SECTIONS;
	default:
		return DEBUG_SECTIONS;
	}
}

bool package_narrow(struct debug_sections *sections, struct debug_bytes index, uint64_t id)
{
	uint64_t columns = number_at(index, 4, 4);
	uint64_t rows = number_at(index, 8, 4);
	uint64_t slots = number_at(index, 12, 4);
	uint64_t kinds = INDEX_HEADER_BYTES + 12 * slots;
	uint64_t row = columns <= MAX_COLUMNS && kinds < index.size ? row_of(index, slots, id) : 0;

	for (uint64_t i = 0; row && i < columns; i++) {
		enum debug_section section = section_of_column(number_at(index, kinds + 4 * i, 4),
							       number_at(index, 0, 2));
		uint64_t offset_at = kinds + 4 * (row * columns + i);

		if (section != DEBUG_SECTIONS)
			sections->of[section] = debug_bytes_part(
				sections->of[section], number_at(index, offset_at, 4),
				number_at(index, offset_at + 4 * rows * columns, 4));
	}
	return row;
}

static const char *file_name_of(Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr(unit, DW_AT_dwo_name, &attribute)
					?: dwarf_attr(unit, DW_AT_GNU_dwo_name, &attribute));
}

bool is_skeleton(Dwarf_Die *unit)
{
	return file_name_of(unit);
}

static uint64_t id_of(Dwarf_CU *unit)
{
	uint64_t id = 0;

	dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL);
	return id;
}

static struct debug_bytes from_base(struct debug_bytes table, Dwarf_Attribute *base)
{
	Dwarf_Word offset = 0;

	if (base && dwarf_formudata(base, &offset) != 0)
		return (struct debug_bytes){0};
	return debug_bytes_part(table, offset, SIZE_MAX);
}

static bool find_in(struct split_units *units, struct debug_sections sections, Dwarf_Die *skeleton,
		    const struct debug_sections *own, Dwarf_Die *unit)
{
	Dwarf_Attribute base;
	struct dwarf_view view;

	sections.of[DEBUG_ADDR] = from_base(
		own->of[DEBUG_ADDR], dwarf_attr(skeleton, DW_AT_addr_base, &base)
					     ?: dwarf_attr(skeleton, DW_AT_GNU_addr_base, &base));
	sections.of[DEBUG_RANGES] = from_base(own->of[DEBUG_RANGES],
					      dwarf_attr(skeleton, DW_AT_GNU_ranges_base, &base));
	if (!dwarf_view_open(&view, &sections, EM_NONE, true))
		return false;
	for (Dwarf_CU *at = NULL;
	     dwarf_get_units(view.dwarf, at, &at, NULL, NULL, unit, NULL) == 0;) {
		if (id_of(at) == id_of(skeleton->cu)) {
			*VEC_ADD(units->views) = view;
			return true;
		}
	}
	dwarf_view_free(&view);
	return false;
}

static void read_package(struct split_units *units)
{
	char *path CLEANUP(free) = format_string("%s.dwp", units->path);
	struct elf_file *file CLEANUP(elf_file_free) =
		debug_file_open_at(path, units->root_fd) ?: given_debug_file_open(path);

	if (file && debug_sections_read(&units->package, file, true, units->has_values) &&
	    !debug_section_read(file, ".debug_cu_index", &units->package_index))
		units->package_index.size = 0;
}

/* Empty if the file is missing or damaged. */
static struct debug_sections sections_at(struct split_units *units, const char *path, bool is_given)
{
	char *key CLEANUP(free) = format_string("%d%s", is_given, path);
	uint32_t number = name_table_add(&units->paths, key);

	if (number == units->files.count) {
		struct debug_sections *sections = VEC_ADD(units->files);
		struct elf_file *file CLEANUP(elf_file_free) =
			is_given ? given_debug_file_open(path)
				 : debug_file_open_at(path, units->root_fd);

		if (file && !debug_sections_read(sections, file, true, units->has_values))
			debug_sections_free(sections);
	}
	return units->files.items[number];
}

bool split_unit_find(struct split_units *units, Dwarf_Die *skeleton,
		     const struct debug_sections *own, Dwarf_Die *unit)
{
	if (!TAKE_LEAVING(units->has_sought_package, true))
		read_package(units);

	struct debug_sections packaged = units->package;

	if (package_narrow(&packaged, units->package_index, id_of(skeleton->cu)) &&
	    find_in(units, packaged, skeleton, own, unit))
		return true;

	Dwarf_Attribute attribute;
	const char *name = file_name_of(skeleton);
	const char *directory = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
	char *as_built CLEANUP(free) = *name == '/' || !directory
					       ? copy_string(name)
					       : format_string("%s/%s", directory, name);
	char *beside CLEANUP(free) =
		format_string("%.*s%s", (int)(path_basename(units->path) - units->path),
			      units->path, path_basename(name));

	return find_in(units, sections_at(units, as_built, false), skeleton, own, unit) ||
	       find_in(units, sections_at(units, beside, false), skeleton, own, unit) ||
	       find_in(units, sections_at(units, name, true), skeleton, own, unit);
}

void split_units_free(struct split_units *units)
{
	VEC_FOR (view, units->views)
		dwarf_view_free(view);
	VEC_FREE(units->views);
	VEC_FOR (sections, units->files)
		debug_sections_free(sections);
	VEC_FREE(units->files);
	name_table_free(&units->paths);
	debug_sections_free(&units->package);
	free(units->package_index.at);
}
