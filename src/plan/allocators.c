#include "plan/allocators.h"

#include <string.h>

#include "base/text.h"
#include "code/exits.h"

struct known_entry {
	const char *name;
	struct allocator_entry entry;
};

/* Of the C library, and of jemalloc. */
static const struct known_entry standard_entries[] = {
	{"malloc", {ALLOCATES, 0, false}},
	{"calloc", {ALLOCATES_ZEROED, 1, true}},
	{"realloc", {REALLOCATES, 1, false}},
	{"memalign", {ALLOCATES_ALIGNED, 1, false}},
	{"aligned_alloc", {ALLOCATES_ALIGNED, 1, false}},
	{"posix_memalign", {ALLOCATES_ALIGNED, 2, false}},
	{"valloc", {ALLOCATES_ALIGNED, 0, false}},
	{"pvalloc", {ALLOCATES_ALIGNED, 0, false}},
	{"mallocx", {ALLOCATES_ALIGNED, 0, false}},
	{"rallocx", {REALLOCATES, 1, false}},
	{0},
};

/* After "mi_". */
static const struct known_entry mimalloc_entries[] = {
	{"malloc_small", {ALLOCATES, 0, false}},
	{"mallocn", {ALLOCATES, 1, true}},
	{"new", {ALLOCATES, 0, false}},
	{"new_nothrow", {ALLOCATES, 0, false}},
	{"zalloc", {ALLOCATES_ZEROED, 0, false}},
	{"zalloc_small", {ALLOCATES_ZEROED, 0, false}},
	{"malloc_aligned", {ALLOCATES_ALIGNED, 0, false}},
	{"zalloc_aligned", {ALLOCATES_ALIGNED, 0, false}},
	{"calloc_aligned", {ALLOCATES_ALIGNED, 1, true}},
	{"new_aligned", {ALLOCATES_ALIGNED, 0, false}},
	{"new_aligned_nothrow", {ALLOCATES_ALIGNED, 0, false}},
	{"realloc_aligned", {REALLOCATES, 1, false}},
	{"rezalloc", {REALLOCATES, 1, false}},
	{0},
};

static struct allocator_entry look_up(const struct known_entry *known, const char *name)
{
	while (known->name && (!name || strcmp(known->name, name) != 0))
		known++;
	return known->entry;
}

/* Only an allocator's own `operator new` does not call malloc through an entry. */
static struct allocator_entry entry_named(const char *symbol, bool has_own_new)
{
	static const char *const prefixes[] = {"_rjem_je_", "_rjem_", "je_", "mi_"};
	struct allocator_entry entry = look_up(mimalloc_entries, text_after(symbol, "mi_"));
	const char *name = NULL;

	if (has_own_new && (text_after(symbol, "_Znwm") || text_after(symbol, "_Znam")) &&
	    !strchr(symbol, '.') && !strstr(symbol, "Pv"))
		return (struct allocator_entry){ALLOCATES_ALIGNED, 0, false};
	for (size_t i = 0; i < COUNT_OF(prefixes) && !name; i++)
		name = text_after(symbol, prefixes[i]);
	return entry.kind ? entry : look_up(standard_entries, name ?: symbol);
}

void report_hidden_allocator(struct allocator_findings *findings, struct messages *messages,
			     const char *path, const char *reason)
{
	findings->is_any_hidden = true;
	report_gap(messages, (struct gap_place){.path = path},
		   "allocations in %s may be missed, so a count of 0 is shown as unknown: %s", path,
		   reason);
}

static bool has_symbol(const struct allocator_search *search, const char *part)
{
	VEC_FOR (symbol, *search->symbols)
		if (strstr(symbol->raw, part))
			return true;
	return false;
}

/* For a program that has no entries itself. NULL if it seems to use a library's. */
static const char *why_hidden(const struct allocator_search *search)
{
	const struct elf_file *file = search->file;
	char *interpreter CLEANUP(free) = elf_interpreter(file);
	GElf_Shdr header;

	if (elf_next_section_named(file, NULL, ".go.buildinfo", &header))
		return "Go has an allocator of its own";
	if (!interpreter || elf_section_has_text(file, ".rodata", "<jemalloc>: ") ||
	    elf_section_has_text(file, ".rodata", "mimalloc: warning"))
		return "its allocator is linked in, and has no symbols; use a build that is not stripped";
	/* Rust's own allocator is __rdl_alloc, unless that is inlined, and calls realloc. */
	if (has_symbol(search, "__rust_alloc_zeroed") || has_symbol(search, "__rust_realloc")
		    ? !has_symbol(search, "__rdl_alloc")
		    : elf_section_has_text(file, ".rodata", "/rustc/") &&
			      !elf_imports_any(file, (const char *const[]){"realloc", NULL}))
		return "it has a global allocator of its own, of which only what reaches malloc is counted";
	return NULL;
}

static void add_entry(const struct allocator_search *search, struct symbol *symbol,
		      struct allocator_entry entry, struct site_list *list)
{
	function_points points = {0};

	if (!search->map->file)
		code_map_open(search->map, search->file, search->symbols);

	const char *obstacle = find_function_points(search->map, symbol->start, &points);
	char *reason CLEANUP(free) =
		obstacle ? format_string("%s cannot be patched: %s", symbol_name(symbol), obstacle)
			 : NULL;

	if (reason)
		report_hidden_allocator(search->findings, search->messages, search->path, reason);
	else
		*VEC_ADD(list->sites) = (struct site){
			.provider = copy_string(ALLOCATOR_PROVIDER),
			.name = copy_string(""),
			.arguments = copy_string(""),
			.address = VEC_LAST(points)->address,
			.step.is_entry = true,
			.function = symbol->start,
			.allocator = entry,
			.allocator_end = symbol->end,
		};
	VEC_FREE(points);
}

void add_allocator_sites(const struct allocator_search *search, struct site_list *list)
{
	bool has_own_new = has_symbol(search, "mallocx") || has_symbol(search, "mi_malloc");
	const char *reason;
	uint64_t last_start = 0;

	VEC_FOR (symbol, *search->symbols) {
		struct allocator_entry entry = entry_named(symbol->raw, has_own_new);

		if (entry.kind && !symbol->is_indirect &&
		    TAKE_LEAVING(last_start, symbol->start) != symbol->start)
			add_entry(search, symbol, entry, list);
	}
	if (!last_start && search->is_program && (reason = why_hidden(search)))
		report_hidden_allocator(search->findings, search->messages, search->path, reason);
}
