/*
 * Gives each function of a file a name that no other has there. Overloads get their parameters,
 * and other namesakes a place: "log(double)", "compare@sort.c", "app::run@main.rs:12".
 */
#pragma once

#include "elf/crate_versions.h"
#include "elf/definitions.h"
#include "elf/symbols.h"

/* Chains of the symbols that have one key, by their numbers plus one. */
struct symbol_chains {
	struct int_map firsts;
	uint32_t *next;
};

struct symbol_index {
	struct symbol_chains by_key;
	/* By key and name, for the keys in `named_keys`. A template may have thousands of
	 * instances. */
	struct symbol_chains by_name;
	struct int_map named_keys;
};

/* Set the first four, which must outlive it, and the rest to zero. */
struct namesakes {
	const struct elf_file *file;
	const char *path;
	int root_fd;
	symbol_table *symbols;
	/* As for debug_info_open. It may be set until that is first used. */
	bool has_values;
	/* These are made on first use. */
	bool has_info;
	struct debug_info info;
	struct crate_versions versions;
	/* For each symbol, in their order. */
	struct namesake **of_symbols;
	struct symbol_index by_beginning;
	struct symbol_index by_stem;
	/* By the hash of a plain name: 1, plus whether different functions share it. */
	struct int_map shared_plain_names;
	/* By the address of a declaration: its struct namesake. */
	struct int_map inlined;
	/* By stem, and by unit if only that was searched: a namesake_list. */
	struct int_map groups;
};

struct debug_info *namesakes_debug_info(struct namesakes *namesakes);

/* A part that gcc split off goes by the name of its function. */
const char *namesakes_of_symbol(struct namesakes *namesakes, struct symbol *symbol);
/* A new string: the same, but a part keeps its ".part.0", since it has calls of its own. */
char *namesakes_of_callee(struct namesakes *namesakes, struct symbol *symbol);
/* A new string: one name for all instances of a generic function, and for all overloads. */
char *namesakes_of_instances(struct namesakes *namesakes, struct symbol *symbol);
/* Whether its plain name is also that of a function which those tell from it. */
bool namesakes_share_plain_name(struct namesakes *namesakes, struct symbol *symbol);

struct inlined_function {
	const char *name;
	/* A copy of it that was not inlined, if the name itself does not lead there. Else NULL. */
	struct symbol *symbol;
};

struct inlined_function namesakes_of_inlined(struct namesakes *namesakes, struct debug_unit *unit,
					     Dwarf_Die *call);
void namesakes_free(struct namesakes *namesakes);
