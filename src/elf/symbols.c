#include "elf/symbols.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "elf/debug_file.h"
#include "elf/demangle.h"

struct symbol_reader {
	symbol_table *table;
	const char *file;
	uint32_t file_number;
};

/*
 * Programs call no old version (cfree) and no private name (__libc_free, tc_new). Of the others, a
 * weak one is an alias (index for strchr), and a longer one a variant (lseek64, operator new[]).
 */
static uint32_t rank_of(const char *name, const char *version, int binding)
{
	enum { MANGLED_LENGTH = 8 };
	bool is_old = version[0] == '@' && version[1] != '@';
	size_t privacy = MIN(strspn(name, "_"), 3);
	size_t length = MIN((size_t)(version - name), 0xffff);

	if (text_after(name, "_Z") || text_after(name, "_R")) {
		privacy = 0;
		length = MANGLED_LENGTH + (name[2] && name[3] == 'a');
	} else if (text_after(name, "tc_") || text_after(name, "mi_") || text_after(name, "je_")) {
		privacy = 1;
	}
	return (uint32_t)(is_old << 21 | privacy << 19 | (binding == STB_LOCAL) << 18 |
			  (binding == STB_WEAK) << 17 | length);
}

/* mold gives these a symbol, which would demangle to the name of the function that they lead to. */
static bool is_linker_stub(const char *name)
{
	const char *mark = strrchr(name, '$');

	return mark && (strcmp(mark, "$plt") == 0 || strcmp(mark, "$pltgot") == 0);
}

static bool add_function(void *context, const char *name, const GElf_Sym *symbol)
{
	struct symbol_reader *reader = context;
	int type = GELF_ST_TYPE(symbol->st_info);
	bool is_local = GELF_ST_BIND(symbol->st_info) == STB_LOCAL;
	/* .symtab spells versions out: memcpy@@GLIBC_2.14. */
	const char *version = strchrnul(name + 1, '@');

	if (type == STT_FILE) {
		reader->file = path_basename(name);
		reader->file_number++;
	}
	if ((type == STT_FUNC || type == STT_GNU_IFUNC) && symbol->st_shndx != SHN_UNDEF &&
	    symbol->st_value && !is_linker_stub(name))
		*VEC_PUSH(*reader->table) = (struct symbol){
			.start = symbol->st_value,
			.has_size = symbol->st_size > 0,
			.is_indirect = type == STT_GNU_IFUNC,
			.is_local = is_local,
			.end = symbol->st_size ? symbol->st_value + symbol->st_size : 0,
			.raw = copy_bytes(name, (size_t)(version - name)),
			.version = *version ? copy_string(version) : NULL,
			.file = is_local && reader->file ? copy_string(reader->file) : NULL,
			.file_number = reader->file_number,
			.rank = rank_of(name, version, GELF_ST_BIND(symbol->st_info)),
		};
	return true;
}

void symbol_table_read(symbol_table *table, const struct elf_file *file, const char *path,
		       int root_fd)
{
	struct elf_file *debug CLEANUP(elf_file_free) =
		elf_has_section(file, ".symtab")
			? NULL
			: debug_file_open(file, path, root_fd) ?: embedded_symbols_open(file);
	struct symbol_reader reader = {.table = table};

	elf_each_versioned_symbol(file, add_function, &reader);
	elf_each_symbol(file, add_function, &reader);
	if (debug)
		elf_each_symbol(debug, add_function, &reader);
	symbol_table_settle(table);
}

static int compare_symbols(const void *left, const void *right)
{
	const struct symbol *a = left;
	const struct symbol *b = right;

	return COMPARE(a->start, b->start) ?: strcmp(a->raw, b->raw) ?: text_compare_optional(b->version, a->version);
}

static int compare_ranks(const void *left, const void *right)
{
	return COMPARE(((const struct symbol *)left)->rank, ((const struct symbol *)right)->rank)
		       ?: compare_symbols(left, right);
}

/* An alias with no size has that of the others. */
static void settle_aliases(struct symbol *first, size_t count, uint64_t next_start)
{
	uint64_t end = 0;

	if (count > 1)
		qsort(first, count, sizeof(*first), compare_ranks);
	for (size_t i = 0; i < count; i++)
		end = MAX(end, first[i].end);
	for (size_t i = 0; i < count; i++)
		first[i].end = first[i].end ?: end ?: next_start;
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
	free(symbol->file);
	free(symbol->name);
}

static size_t aliases_from(const symbol_table *table, size_t first)
{
	size_t end = first + 1;

	while (end < table->count && table->items[end].start == table->items[first].start)
		end++;
	return end - first;
}

/* A digit of the address at a time, as a large program has 200,000. Then those of one address. */
static void sort_symbols(symbol_table *table)
{
	enum { DIGIT_BITS = 13, DIGITS = 1 << DIGIT_BITS };
	struct symbol *spare = allocate(table->count + 1, sizeof(*spare));
	uint64_t varying = 0;

	VEC_FOR (symbol, *table)
		varying |= symbol->start ^ table->items->start;
	for (int shift = 0; shift < 64 && varying >> shift; shift += DIGIT_BITS) {
		uint32_t places[DIGITS + 1] = {0};

		VEC_FOR (symbol, *table)
			places[(symbol->start >> shift) % DIGITS + 1]++;
		for (size_t i = 1; i < DIGITS; i++)
			places[i] += places[i - 1];
		VEC_FOR (symbol, *table)
			spare[places[(symbol->start >> shift) % DIGITS]++] = *symbol;
		spare = TAKE_LEAVING(table->items, spare);
		table->capacity = table->count;
	}
	free(spare);
	for (size_t first = 0, count; first < table->count; first += count)
		if ((count = aliases_from(table, first)) > 1)
			qsort(&table->items[first], count, sizeof(*table->items), compare_symbols);
}

void symbol_table_settle(symbol_table *table)
{
	size_t kept = 0;

	sort_symbols(table);
	VEC_FOR (symbol, *table) {
		if (kept > 0 && repeats(symbol, &table->items[kept - 1]))
			symbol_free(symbol);
		else
			table->items[kept++] = *symbol;
	}
	table->count = kept;
	for (size_t first = 0, end = 0; first < kept; first = end) {
		end = first + aliases_from(table, first);
		settle_aliases(&table->items[first], end - first,
			       end < kept ? table->items[end].start : UINT64_MAX);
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
