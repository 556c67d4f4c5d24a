#include "elf/symbols.h"

#include <string.h>

#include "base/text.h"
#include "elf/debug_file.h"
#include "elf/demangle.h"

static bool add_function(void *context, const char *name, const GElf_Sym *symbol)
{
	symbol_table *table = context;
	/* .symtab spells versions out: memcpy@@GLIBC_2.14. */
	const char *version = strchrnul(name + 1, '@');

	if ((GELF_ST_TYPE(symbol->st_info) == STT_FUNC ||
	     GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) &&
	    symbol->st_shndx != SHN_UNDEF && symbol->st_value)
		*VEC_ADD(*table) = (struct symbol){
			.start = symbol->st_value,
			.has_size = symbol->st_size > 0,
			.is_indirect = GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC,
			.is_local = GELF_ST_BIND(symbol->st_info) == STB_LOCAL,
			.end = symbol->st_size ? symbol->st_value + symbol->st_size : 0,
			.raw = copy_bytes(name, (size_t)(version - name)),
			.version = *version ? copy_string(version) : NULL,
			.rank = (uint32_t)(2 * strspn(name, "_") +
					   (GELF_ST_BIND(symbol->st_info) == STB_LOCAL)),
		};
	return true;
}

void symbol_table_read(symbol_table *table, const struct elf_file *file, const char *path,
		       int root_fd)
{
	GElf_Shdr header;
	struct elf_file *debug CLEANUP(elf_file_free) =
		elf_next_section_named(file, NULL, ".symtab", &header)
			? NULL
			: debug_file_open(file, path, root_fd) ?: embedded_symbols_open(file);

	elf_each_versioned_symbol(file, add_function, table);
	elf_each_symbol(file, add_function, table);
	if (debug)
		elf_each_symbol(debug, add_function, table);
	symbol_table_settle(table);
}

static int compare_symbols(const void *left, const void *right)
{
	const struct symbol *a = left;
	const struct symbol *b = right;

	if (a->start != b->start)
		return COMPARE(a->start, b->start);
	if (a->rank != b->rank)
		return COMPARE(a->rank, b->rank);
	return strcmp(a->raw, b->raw) ?: text_compare_optional(b->version, a->version);
}

/* One with a version sorts first, and stands for the one without. */
static bool repeats(const struct symbol *symbol, const struct symbol *before)
{
	return symbol->start == before->start && strcmp(symbol->raw, before->raw) == 0 &&
	       (!symbol->version || text_compare_optional(symbol->version, before->version) == 0);
}

static void symbol_free(struct symbol *symbol)
{
	free(symbol->raw);
	free(symbol->version);
	free(symbol->name);
}

void symbol_table_settle(symbol_table *table)
{
	uint64_t next_start = UINT64_MAX;
	size_t kept = 0;

	VEC_SORT(*table, compare_symbols);
	VEC_FOR (symbol, *table) {
		if (kept > 0 && repeats(symbol, &table->items[kept - 1]))
			symbol_free(symbol);
		else
			table->items[kept++] = *symbol;
	}
	table->count = kept;
	for (size_t i = kept; i-- > 0;) {
		struct symbol *symbol = &table->items[i];

		if (i + 1 < kept && symbol[1].start != symbol->start)
			next_start = symbol[1].start;
		if (!symbol->end)
			symbol->end = next_start;
	}
}

void symbol_table_free(symbol_table *table)
{
	VEC_FOR (symbol, *table)
		symbol_free(symbol);
	VEC_FREE(*table);
}

struct symbol *symbol_table_find(const symbol_table *table, uint64_t address)
{
	size_t after = VEC_LOWER_BOUND(symbol, *table, symbol->start <= address);

	if (after == 0)
		return NULL;

	uint64_t start = table->items[after - 1].start;
	struct symbol *found =
		&table->items[VEC_LOWER_BOUND(symbol, *table, symbol->start < start)];

	return address < found->end ? found : NULL;
}

const char *symbol_name(struct symbol *symbol)
{
	if (!symbol->name) {
		char *name CLEANUP(free) = demangle(symbol->raw);

		symbol->name = text_valid(name, strlen(name));
	}
	return symbol->name;
}
