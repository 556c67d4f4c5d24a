#include "trace/load_address.h"

enum { PAGE_BYTES = 4096, MAX_PROLOGUE_BYTES = 512, ANCHORS = 4 };

static bool fits(const struct elf_file *file, const symbol_table *symbols, uint64_t address)
{
	const struct symbol *function = symbol_table_find(symbols, address);
	unsigned char before[6];

	if (!function || address - function->start > MAX_PROLOGUE_BYTES)
		return false;
	/* -finstrument-functions gives the function's own address. */
	if (address == function->start)
		return true;
	if (!elf_read_code(file, address - sizeof(before), before, sizeof(before)))
		return false;
	if (file->header.e_machine != EM_X86_64)
		return before[5] >> 2 == 0x25;
	return before[1] == 0xe8 || (before[0] == 0xff && before[1] == 0x15);
}

static size_t count_fits(const struct elf_file *file, const symbol_table *symbols,
			 const uint64_t *addresses, size_t count, uint64_t shift)
{
	size_t misses = 0;

	for (size_t i = 0; i < count; i++) {
		misses += !fits(file, symbols, addresses[i] - shift);
		if (misses > i / 2 + ANCHORS)
			return 0;
	}
	return count - misses;
}

bool infer_load_address(const struct elf_file *file, const symbol_table *symbols,
			const uint64_t *addresses, size_t count, uint64_t *load_address)
{
	size_t best = count_fits(file, symbols, addresses, count, 0);

	*load_address = 0;
	for (size_t anchor = 0; anchor < count && anchor < ANCHORS; anchor++) {
		VEC_FOR (function, *symbols) {
			uint64_t distance = addresses[anchor] - function->start;
			uint64_t shift = distance - distance % PAGE_BYTES;

			if (best == count || distance % PAGE_BYTES > MAX_PROLOGUE_BYTES ||
			    !fits(file, symbols, addresses[anchor] - shift))
				continue;

			size_t found = count_fits(file, symbols, addresses, count, shift);

			if (found > best) {
				best = found;
				*load_address = shift;
			}
		}
	}
	return 2 * best >= count;
}
