/* The functions of one file, by address. All zeros is an empty table. */
#pragma once

#include "elf/elf_file.h"

struct symbol {
	uint64_t start;
	/* 0 while unknown. */
	uint64_t end;
	char *raw;
	/* "@V1" or "@@V2", or NULL. */
	char *version;
	/* For a local one: the source file that the table names, or NULL, and which of them that
	 * is. */
	char *file;
	uint32_t file_number;
	/* NULL until symbol_name is called. */
	char *name;
	/* Of several names for one address, the lowest is shown. */
	uint32_t rank;
	/* Else `end` is only where the next one starts. */
	bool has_size;
	/* It is a GNU indirect function's resolver. */
	bool is_indirect;
	bool is_local;
	/* Set before any inlined call is named: its copies are to be known, even a library's. */
	bool is_sought;
};

/* Sorted by address and rank. */
typedef VEC(struct symbol) symbol_table;

/* From .symtab and .dynsym, and for a stripped program from its debug file or .gnu_debugdata.
 * `root_fd` may be -1. */
void symbol_table_read(symbol_table *table, const struct elf_file *file, const char *path,
		       int root_fd);

/* For a table that was filled by hand: sorts it, and ends each open symbol at the next one. */
void symbol_table_settle(symbol_table *table);
void symbol_table_free(symbol_table *table);

/* The function that holds the address, or NULL. */
struct symbol *symbol_table_find(const symbol_table *table, uint64_t address);

/* Demangled, and valid UTF-8. Other functions may have it too: see elf/namesakes.h. */
const char *symbol_name(struct symbol *symbol);
