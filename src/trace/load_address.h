/* Works out how far a program was moved, from addresses at which it called mcount. */
#pragma once

#include "elf/symbols.h"

/* False if no whole number of pages puts most of the addresses just after a call, early in a
 * function. */
bool infer_load_address(const struct elf_file *file, const symbol_table *symbols,
			const uint64_t *addresses, size_t count, uint64_t *load_address);
