#include "elf/debug_info.h"

#include <dwarf.h>
#include <string.h>

#include "base/clock.h"
#include "base/int_map.h"
#include "base/text.h"
#include "elf/debug_file.h"
#include "elf/demangle.h"

#define SEARCH_PATIENCE_NS (2 * NS_PER_SECOND)

enum { MAX_NESTING = 128 };

/* libdw would open the file that such a link names, by a path that the target chose. */
static bool has_usable_dwarf(const struct elf_file *file)
{
	GElf_Shdr header;

	return elf_next_section_named(file, NULL, ".debug_info", &header) &&
	       !elf_next_section_named(file, NULL, ".gnu_debugaltlink", &header);
}

void debug_info_open(struct debug_info *info, const struct elf_file *file, const char *path,
		     int root_fd)
{
	*info = (struct debug_info){0};
	if (!has_usable_dwarf(file))
		file = info->separate_file = debug_file_open(file, path, root_fd);
	if (file && has_usable_dwarf(file))
		info->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
}

void debug_info_free(struct debug_info *info)
{
	dwarf_end(info->dwarf);
	if (info->separate_file)
		elf_file_free(info->separate_file);
}

static char *name_of(Dwarf_Die *entry)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_linkage_name, &attribute));

	if (!name)
		name = dwarf_diename(entry);
	return demangle(name ? name : "???");
}

static bool next_unit(const struct debug_info *info, Dwarf_CU **unit, Dwarf_Die *entry)
{
	return info->dwarf &&
	       dwarf_get_units(info->dwarf, *unit, unit, NULL, NULL, entry, NULL) == 0;
}

struct inlined_chain {
	Dwarf_Die calls[MAX_NESTING];
	size_t count;
};

/* libdw's own search does not look inside the namespaces in which Rust's functions lie. */
static bool find_inlined(Dwarf_Die *parent, uint64_t address, struct inlined_chain *chain,
			 size_t depth)
{
	Dwarf_Die child;

	for (int ended = depth == MAX_NESTING || dwarf_child(parent, &child); !ended;
	     ended = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_namespace && find_inlined(&child, address, chain, depth + 1))
			return true;
		if ((tag != DW_TAG_subprogram && tag != DW_TAG_inlined_subroutine &&
		     tag != DW_TAG_lexical_block) ||
		    dwarf_haspc(&child, address) != 1)
			continue;
		if (tag == DW_TAG_inlined_subroutine)
			chain->calls[chain->count++] = child;
		find_inlined(&child, address, chain, depth + 1);
		return true;
	}
	return false;
}

static void add_frame(string_list *frames, const char *name, const char *file, uint64_t line)
{
	char *text CLEANUP(free) =
		file ? format_string("%s (%s:%llu)", name, file, (unsigned long long)line)
		     : copy_string(name);

	*VEC_ADD(*frames) = text_valid(text, strlen(text));
}

static uint64_t number_of(Dwarf_Die *entry, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number = 0;

	dwarf_formudata(dwarf_attr(entry, name, &attribute), &number);
	return number;
}

void debug_info_describe(const struct debug_info *info, uint64_t address, const char *function,
			 string_list *frames)
{
	struct inlined_chain chain = {0};
	Dwarf_Files *files = NULL;
	const char *file = NULL;
	Dwarf_Die unit;
	int line = 0;
	bool is_found = info->dwarf && dwarf_addrdie(info->dwarf, address, &unit);

	/* clang leaves the index of addresses out. */
	for (Dwarf_CU *at = NULL; !is_found && next_unit(info, &at, &unit);)
		is_found = dwarf_haspc(&unit, address) == 1;
	if (is_found) {
		Dwarf_Line *place = dwarf_getsrc_die(&unit, address);

		file = dwarf_linesrc(place, NULL, NULL);
		dwarf_lineno(place, &line);
		dwarf_getsrcfiles(&unit, &files, NULL);
		find_inlined(&unit, address, &chain, 0);
	}
	while (chain.count-- > 0) {
		Dwarf_Die *call = &chain.calls[chain.count];
		char *name CLEANUP(free) = name_of(call);

		add_frame(frames, name, file, (unsigned)line);
		file = dwarf_filesrc(files, number_of(call, DW_AT_call_file), NULL, NULL);
		line = (int)number_of(call, DW_AT_call_line);
	}
	add_frame(frames, function, file, (unsigned)line);
}

struct inlined_search {
	void (*visit)(void *context, const char *name);
	void *context;
	struct int_map origins_seen;
};

static void search_below(struct inlined_search *search, Dwarf_Die *parent, size_t depth)
{
	Dwarf_Attribute attribute;
	Dwarf_Die origin;
	Dwarf_Die child;

	for (int ended = depth == MAX_NESTING || dwarf_child(parent, &child); !ended;
	     ended = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_inlined_subroutine &&
		    dwarf_formref_die(dwarf_attr(&child, DW_AT_abstract_origin, &attribute),
				      &origin) &&
		    (*int_map_place(&search->origins_seen, dwarf_dieoffset(&origin)))++ == 0) {
			char *name CLEANUP(free) = name_of(&origin);

			search->visit(search->context, name);
		}
		if (tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
		    tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block)
			search_below(search, &child, depth + 1);
	}
}

void debug_info_each_inlined(const struct debug_info *info,
			     void (*visit)(void *context, const char *name), void *context)
{
	struct inlined_search search = {visit, context, {0}};
	int64_t deadline_ns = monotonic_ns() + SEARCH_PATIENCE_NS;
	Dwarf_Die unit;

	for (Dwarf_CU *at = NULL; monotonic_ns() < deadline_ns && next_unit(info, &at, &unit);)
		search_below(&search, &unit, 0);
	int_map_free(&search.origins_seen);
}
