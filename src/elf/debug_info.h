/* A file's DWARF, wherever it lies: its units, and the functions and inlined calls in them. */
#pragma once

#include "elf/skimming.h"
#include "elf/split_units.h"

enum { MAX_NESTING = 128 };

/* Sorted by address. */
typedef VEC(struct entry_range {
	uint64_t start;
	uint64_t end;
	Dwarf_Die entry;
}) entry_ranges;

struct debug_unit {
	/* It has the ranges and the lines. */
	Dwarf_Die skeleton;
	/* It has the functions. They are one entry, unless the unit is split. */
	Dwarf_Die entry;
	/* What a split unit's lists of ranges count from. */
	uint64_t base;
	bool is_joined;
	bool is_rust;
	/* These are made on first use. */
	bool has_functions;
	bool has_copies;
	bool knows_origin;
	bool is_foreign;
	entry_ranges functions;
	/* Sorted by the stems of their functions. */
	VEC(struct inlined_copy {
		uint64_t stem;
		void *entry;
	}) copies;
};

/* All zeros is one with no information. */
struct debug_info {
	struct elf_file *separate_file;
	struct debug_sections sections;
	struct dwarf_view view;
	/* What dwz has moved out. */
	struct debug_sections shared_sections;
	struct dwarf_view shared_view;
	struct split_units split;
	/* Why some or all of it cannot be used, as far as it has been read. */
	const char *obstacle;
	VEC(struct debug_unit) units;
	/* Made on first use. */
	entry_ranges unit_ranges;
	/* By an entry's address: where in `calls` those that are inlined in it lie, plus one. */
	struct int_map call_numbers;
	VEC(entry_ranges) calls;
	/* By an entry's address: that of the scope around it. A unit's own marks it as walked. */
	struct int_map scopes;
	/* By the hash of a declared type's path: an index of `found_types`, plus one. */
	struct int_map definitions;
	VEC(Dwarf_Die) found_types;
};

/* `file` and `path` must outlive it. `root_fd` is as for debug_file_open, and `has_values` as for
 * debug_sections_read. */
void debug_info_open(struct debug_info *info, const struct elf_file *file, const char *path,
		     int root_fd, bool has_values);
void debug_info_free(struct debug_info *info);

/* These may return NULL. */
struct debug_unit *debug_info_unit_at(struct debug_info *info, uint64_t address);
Dwarf_Die *debug_info_function_at(struct debug_info *info, uint64_t address);
const struct entry_range *entry_ranges_find(const entry_ranges *ranges, uint64_t address);

/* Appends those of the entry, unsorted. */
void entry_ranges_add(entry_ranges *ranges, const struct debug_unit *unit, Dwarf_Die *entry);
/* Those of the calls that are inlined directly in the entry, sorted. */
void entry_ranges_of_calls(entry_ranges *ranges, const struct debug_unit *unit, Dwarf_Die *entry);

struct inlined_chain {
	/* Outermost first. */
	Dwarf_Die calls[MAX_NESTING];
	size_t count;
};

void debug_info_chain_at(struct debug_info *info, uint64_t address, struct inlined_chain *chain);

/*
 * Fills in the unit's `copies`: one for each function that is inlined there, and all of those whose
 * declaration has no line.
 */
void debug_info_list_copies(struct debug_info *info, struct debug_unit *unit);
Dwarf_Die inlined_copy_entry(const struct debug_unit *unit, const struct inlined_copy *copy);

/* Visits each inlined call of the unit, the outer ones first. */
void debug_info_each_copy(struct debug_info *info, struct debug_unit *unit, skimmed_visitor *visit,
			  void *context);
/* Of a struct, class or union that its own unit only declares. Without one, the declaration. */
Dwarf_Die debug_info_find_definition(struct debug_info *info, Dwarf_Die *declaration);

static inline Dwarf_Die first_child(Dwarf_Die *parent)
{
	Dwarf_Die child;

	return parent && parent->addr && dwarf_child(parent, &child) == 0 ? child : (Dwarf_Die){0};
}

/* A damaged link could lead backwards. */
static inline Dwarf_Die next_sibling(Dwarf_Die *entry)
{
	Dwarf_Die next;

	return dwarf_siblingof(entry, &next) == 0 && next.addr > entry->addr ? next
									     : (Dwarf_Die){0};
}

/* `parent` may be NULL. */
#define FOR_EACH_CHILD(child, parent) \
	for (Dwarf_Die child = first_child(parent); child.addr; child = next_sibling(&child))

/* The first declaration of what the entry is a copy or a definition of. */
Dwarf_Die declaration_of(Dwarf_Die *entry);
/* The namespace, type or function around a declaration. False at the top of its unit. */
bool debug_info_scope_of(struct debug_info *info, Dwarf_Die *entry, Dwarf_Die *scope);

/* An attribute of the entry or of its declaration; else 0 or NULL. `file` is DW_AT_*_file. */
uint64_t entry_number(Dwarf_Die *entry, unsigned attribute);
const char *entry_text(Dwarf_Die *entry, unsigned attribute);
const char *entry_file(struct debug_unit *unit, Dwarf_Die *entry, unsigned file);
const char *entry_linkage_name(Dwarf_Die *entry);
/* A new string: the path of one of the unit's files from the root, with no `.` or `..` in it. */
char *unit_whole_path(struct debug_unit *unit, const char *file);
