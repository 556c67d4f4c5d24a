#include "elf/debug_info.h"

#include <dwarf.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "elf/debug_file.h"
#include "elf/demangle.h"
#include "elf/frame_text.h"

#define SEARCH_PATIENCE_NS (2 * NS_PER_SECOND)

enum { MAX_NESTING = 128 };

static bool has_dwarf(const struct elf_file *file)
{
	GElf_Shdr header;

	return elf_next_section_named(file, NULL, ".debug_info", &header);
}

/* libdw would else open it itself, by a path that the target chose. */
static bool join_shared_file(struct debug_info *info, const struct elf_file *file)
{
	char path[PATH_MAX] = "";
	GElf_Shdr header;

	if (!elf_next_section_named(file, NULL, ".gnu_debugaltlink", &header))
		return true;
	if (readlink(fd_path(file->fd).text, path, sizeof(path) - 1) > 0)
		info->shared_file = shared_debug_file_open(info->dwarf, path, info->root_fd);
	if (info->shared_file &&
	    !elf_next_section_named(info->shared_file, NULL, ".gnu_debugaltlink", &header))
		info->shared_dwarf = dwarf_begin_elf(info->shared_file->elf, DWARF_C_READ, NULL);
	dwarf_setalt(info->dwarf, info->shared_dwarf);
	return info->shared_dwarf;
}

void debug_info_open(struct debug_info *info, const struct elf_file *file, const char *path,
		     int root_fd)
{
	Dwarf_CU *unit;

	*info = (struct debug_info){.root_fd = root_fd};
	if (!has_dwarf(file))
		file = info->separate_file = debug_file_open(file, path, root_fd);
	if (!file || !has_dwarf(file))
		return;
	info->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
	if (!info->dwarf || dwarf_get_units(info->dwarf, NULL, &unit, NULL, NULL, NULL, NULL) != 0)
		info->obstacle =
			"it is damaged, or compressed in a way that this elfutils cannot read (zstd needs 0.189)";
	else if (!join_shared_file(info, file))
		info->obstacle = "the file into which dwz moved part of it is missing";
	if (info->obstacle)
		dwarf_end(TAKE(info->dwarf));
}

void debug_info_free(struct debug_info *info)
{
	INT_MAP_FOR (unit, info->functions_of_units) {
		entry_ranges *functions = (entry_ranges *)(uintptr_t)unit->value;

		VEC_FREE(*functions);
		free(functions);
	}
	int_map_free(&info->functions_of_units);
	VEC_FREE(info->units);
	dwarf_end(info->dwarf);
	dwarf_end(info->shared_dwarf);
	if (info->shared_file)
		elf_file_free(info->shared_file);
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

static int compare_ranges(const void *left, const void *right)
{
	return COMPARE(((const struct entry_range *)left)->start,
		       ((const struct entry_range *)right)->start);
}

static void add_ranges(entry_ranges *ranges, Dwarf_Die *entry)
{
	Dwarf_Addr base;
	Dwarf_Addr start;
	Dwarf_Addr end;

	/* Linkers put the code that they dropped at 0 or 1. */
	for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
		if (start > 1 && start < end)
			*VEC_ADD(*ranges) = (struct entry_range){start, end, *entry};
}

static Dwarf_Die *entry_at(const entry_ranges *ranges, uint64_t address)
{
	size_t after = VEC_LOWER_BOUND(range, *ranges, range->start <= address);

	return after > 0 && address < ranges->items[after - 1].end ? &ranges->items[after - 1].entry
								   : NULL;
}

/* clang leaves the index of addresses out. */
static Dwarf_Die *unit_at(struct debug_info *info, uint64_t address)
{
	Dwarf_Die unit;

	if (!info->units.items) {
		(void)VEC_RESERVE(info->units, 1);
		for (Dwarf_CU *at = NULL; next_unit(info, &at, &unit);)
			add_ranges(&info->units, &unit);
		VEC_SORT(info->units, compare_ranges);
	}
	return entry_at(&info->units, address);
}

/* libdw's own search does not look inside the namespaces in which Rust's functions lie. */
static void add_functions(entry_ranges *functions, Dwarf_Die *parent, size_t depth)
{
	Dwarf_Die child;

	for (int ended = depth == MAX_NESTING || dwarf_child(parent, &child); !ended;
	     ended = dwarf_siblingof(&child, &child)) {
		if (dwarf_tag(&child) == DW_TAG_namespace)
			add_functions(functions, &child, depth + 1);
		else if (dwarf_tag(&child) == DW_TAG_subprogram)
			add_ranges(functions, &child);
	}
}

static Dwarf_Die *function_at(struct debug_info *info, Dwarf_Die *unit, uint64_t address)
{
	uint64_t *place = int_map_place(&info->functions_of_units, (uintptr_t)unit->addr);

	if (!*place) {
		entry_ranges *functions = NEW(entry_ranges);

		add_functions(functions, unit, 0);
		VEC_SORT(*functions, compare_ranges);
		*place = (uintptr_t)functions;
	}
	return entry_at((entry_ranges *)(uintptr_t)*place, address);
}

static void find_inlined(Dwarf_Die *parent, uint64_t address, struct inlined_chain *chain,
			 size_t depth)
{
	Dwarf_Die child;

	for (int ended = depth == MAX_NESTING || dwarf_child(parent, &child); !ended;
	     ended = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);

		if ((tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block) ||
		    dwarf_haspc(&child, address) != 1)
			continue;
		if (tag == DW_TAG_inlined_subroutine)
			chain->calls[chain->count++] = child;
		find_inlined(&child, address, chain, depth + 1);
		return;
	}
}

static void add_frame(string_list *frames, const char *name, const char *directory,
		      const char *file, uint64_t line)
{
	bool is_below = directory && file && *file != '/';
	char *text CLEANUP(free) =
		file ? format_string("%s (%s%s%s:%llu)", name, is_below ? directory : "",
				     is_below ? "/" : "", file, (unsigned long long)line)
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

void debug_info_describe(struct debug_info *info, uint64_t address, enum line_form form,
			 const char *function, string_list *frames)
{
	Dwarf_Die *unit = info ? unit_at(info, address) : NULL;
	Dwarf_Die *outermost = unit ? function_at(info, unit, address) : NULL;
	struct inlined_chain chain = {0};
	Dwarf_Files *files = NULL;
	const char *file = NULL;
	Dwarf_Attribute attribute;
	const char *directory =
		form == WITH_WHOLE_PATHS
			? dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute))
			: NULL;
	int line = 0;

	if (unit) {
		Dwarf_Line *place = dwarf_getsrc_die(unit, address);

		file = dwarf_linesrc(place, NULL, NULL);
		dwarf_lineno(place, &line);
		dwarf_getsrcfiles(unit, &files, NULL);
	}
	if (outermost)
		find_inlined(outermost, address, &chain, 0);
	while (chain.count-- > 0) {
		Dwarf_Die *call = &chain.calls[chain.count];
		char *name CLEANUP(free) = name_of(call);

		if (file && dwarf_srclang(unit) == DW_LANG_Rust &&
		    !dwarf_hasattr_integrate(call, DW_AT_linkage_name))
			free(TAKE_LEAVING(
				name, rust_path_by_file(name, file, dwarf_diename(unit) ?: "")));
		add_frame(frames, name, directory, form ? file : NULL, (unsigned)line);
		file = dwarf_filesrc(files, number_of(call, DW_AT_call_file), NULL, NULL);
		line = (int)number_of(call, DW_AT_call_line);
	}
	add_frame(frames, function, directory, form ? file : NULL, (unsigned)line);
}

struct inlined_search {
	inlined_visitor *visit;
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
		    (*int_map_place(&search->origins_seen, (uintptr_t)origin.addr))++ == 0) {
			char *name CLEANUP(free) = name_of(&origin);
			char *owner CLEANUP(free) =
				text_after(dwarf_diename(&origin) ?: "", "{async_fn#")
					? closure_owner(name)
					: NULL;

			search->visit(search->context, owner ?: name, owner);
		}
		if (tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
		    tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block)
			search_below(search, &child, depth + 1);
	}
}

/* False if the unit has a file of its own, which cannot be read. Only its names are needed. */
static bool search_split_unit(const struct debug_info *info, Dwarf_Die *skeleton,
			      const struct inlined_search *search)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr(skeleton, DW_AT_dwo_name, &attribute)
					 ?: dwarf_attr(skeleton, DW_AT_GNU_dwo_name, &attribute));

	if (!name)
		return true;

	const char *directory = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
	char *path CLEANUP(free) = *name == '/' || !directory
					   ? copy_string(name)
					   : format_string("%s/%s", directory, name);
	struct debug_info split CLEANUP_IN_PLACE(debug_info_free) = {
		.separate_file = debug_file_open_at(path, info->root_fd)};
	struct inlined_search own = {search->visit, search->context, {0}};
	GElf_Shdr header;
	Dwarf_Die unit;

	if (split.separate_file &&
	    !elf_next_section_named(split.separate_file, NULL, ".gnu_debugaltlink", &header))
		split.dwarf = dwarf_begin_elf(split.separate_file->elf, DWARF_C_READ, NULL);
	for (Dwarf_CU *at = NULL; next_unit(&split, &at, &unit);)
		search_below(&own, &unit, 0);
	int_map_free(&own.origins_seen);
	return split.dwarf;
}

const char *debug_info_each_inlined(const struct debug_info *info, inlined_visitor *visit,
				    void *context)
{
	struct inlined_search search = {visit, context, {0}};
	int64_t deadline_ns = monotonic_ns() + SEARCH_PATIENCE_NS;
	const char *obstacle = info->obstacle;
	Dwarf_Die unit;

	for (Dwarf_CU *at = NULL; monotonic_ns() < deadline_ns && next_unit(info, &at, &unit);) {
		search_below(&search, &unit, 0);
		if (!search_split_unit(info, &unit, &search))
			obstacle =
				"it is split off, and a .dwo file is missing; a .dwp package cannot be read";
	}
	int_map_free(&search.origins_seen);
	return obstacle;
}
