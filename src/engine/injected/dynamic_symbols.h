/*
 * The dynamic symbols of an object, read from the process that has loaded it. Its file may be gone,
 * as libc's is after an upgrade.
 */
#pragma once

#include <elf.h>

#include "process/remote/remote.h"

struct dynamic_symbols {
	const struct remote *remote;
	uint64_t bias;
	/* Addresses in the process. */
	uint64_t hash_table;
	uint64_t symbols;
	uint64_t names;
	uint64_t name_bytes;
};

/* `mapping` is any of the object's, among the remote's mappings. False if it has no such table. */
bool dynamic_symbols_read(struct dynamic_symbols *table, const struct remote *remote,
			  const struct mapping *mapping);
/* False unless the object defines it. The value is its address in the process. */
bool dynamic_symbols_find(const struct dynamic_symbols *table, const char *name, Elf64_Sym *symbol);
/* Whether the name is among those that it defines or imports. */
bool dynamic_symbols_mention(const struct dynamic_symbols *table, const char *name);
