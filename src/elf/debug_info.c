#include "elf/debug_info.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"
#include "core/portable.h"
#include "elf/debug_file.h"
#include "elf/demangle.h"
#include "elf/name_forms.h"
#include "elf/skimming.h"

enum { MAX_REFERENCES = 8 };

static bool join_shared_file(struct debug_info *info, const struct elf_file *file, int root_fd)
{
	if (!elf_has_section(file, ".gnu_debugaltlink"))
		return true;

	struct elf_file *shared CLEANUP(elf_file_free) = shared_debug_file_open(file, root_fd);

	if (!shared ||
	    !debug_sections_read(&info->shared_sections, shared, false, info->split.has_values) ||
	    !dwarf_view_open(&info->shared_view, &info->shared_sections, EM_NONE, false))
		return false;
	dwarf_setalt(info->view.dwarf, info->shared_view.dwarf);
	return true;
}

static bool list_units(struct debug_info *info)
{
	Dwarf_CU *at = NULL;
	Dwarf_Die entry;
	int ended;

	while (!(ended = dwarf_get_units(info->view.dwarf, at, &at, NULL, NULL, &entry, NULL)))
		if (entry.addr && dwarf_tag(&entry) != DW_TAG_type_unit)
			*VEC_ADD(info->units) = (struct debug_unit){entry, .entry = entry};
	return ended > 0;
}

void debug_info_open(struct debug_info *info, const struct elf_file *file, const char *path,
		     int root_fd, bool has_values)
{
	*info = (struct debug_info){.split = {path, .root_fd = root_fd, .has_values = has_values}};
	if (!has_debug_info(file))
		file = info->separate_file = debug_file_open(file, path, root_fd);
	if (!file || !has_debug_info(file))
		return;

	bool is_open = debug_sections_read(&info->sections, file, false, has_values) &&
		       dwarf_view_open(&info->view, &info->sections, EM_NONE, false);

	if (is_open && !join_shared_file(info, file, root_fd))
		info->obstacle = "the file into which dwz moved part of it is missing";
	else if (!is_open || !list_units(info))
		info->obstacle = "it is damaged";
}

void debug_info_free(struct debug_info *info)
{
	VEC_FOR (unit, info->units) {
		VEC_FREE(unit->functions);
		VEC_FREE(unit->copies);
	}
	VEC_FREE(info->units);
	VEC_FREE(info->unit_ranges);
	VEC_FOR (calls, info->calls)
		VEC_FREE(*calls);
	VEC_FREE(info->calls);
	int_map_free(&info->call_numbers);
	int_map_free(&info->scopes);
	int_map_free(&info->definitions);
	VEC_FREE(info->found_types);
	split_units_free(&info->split);
	dwarf_view_free(&info->view);
	dwarf_view_free(&info->shared_view);
	debug_sections_free(&info->sections);
	debug_sections_free(&info->shared_sections);
	if (info->separate_file)
		elf_file_free(info->separate_file);
}

static struct debug_unit *joined(struct debug_info *info, struct debug_unit *unit)
{
	Dwarf_Die split;

	if (TAKE_LEAVING(unit->is_joined, true))
		return unit;
	if (is_skeleton(&unit->skeleton)) {
		if (split_unit_find(&info->split, &unit->skeleton, &info->sections, &split)) {
			unit->entry = split;
			dwarf_lowpc(&unit->skeleton, &unit->base);
		} else {
			info->obstacle =
				"it is split off, and the .dwp file or a .dwo file is missing or of another build";
		}
	}
	unit->is_rust = dwarf_srclang(&unit->entry) == DW_LANG_Rust;
	return unit;
}

uint64_t entry_number(Dwarf_Die *entry, unsigned attribute)
{
	Dwarf_Attribute found;
	Dwarf_Word number = 0;

	dwarf_formudata(dwarf_attr_integrate(entry, attribute, &found), &number);
	return number;
}

const char *entry_text(Dwarf_Die *entry, unsigned attribute)
{
	Dwarf_Attribute found;

	return dwarf_formstring(dwarf_attr_integrate(entry, attribute, &found));
}

const char *entry_file(struct debug_unit *unit, Dwarf_Die *entry, unsigned file)
{
	Dwarf_Attribute found;
	Dwarf_Files *files = NULL;
	Dwarf_Word number;
	Dwarf_Die home = unit->skeleton;

	if (dwarf_formudata(dwarf_attr_integrate(entry, file, &found), &number) != 0)
		return NULL;
	/* After LTO or dwz, a declaration lies in another unit than its code. */
	if (found.cu != unit->entry.cu)
		dwarf_cu_die(found.cu, &home, NULL, NULL, NULL, NULL, NULL, NULL);
	dwarf_getsrcfiles(&home, &files, NULL);
	return dwarf_filesrc(files, number, NULL, NULL);
}

char *unit_whole_path(struct debug_unit *unit, const char *file)
{
	const char *directory = *file == '/' ? NULL : entry_text(&unit->skeleton, DW_AT_comp_dir);
	char *path = format_string("%s%s%s", directory ?: "", directory ? "/" : "", file);
	char *to = path;

	for (const char *at = path; *at;) {
		char *parent =
			text_after(at, "/../") ? memrchr(path, '/', (size_t)(to - path)) : NULL;

		if (parent) {
			to = parent;
			at += strlen("/..");
		} else if (text_after(at, "/./")) {
			at += strlen("/.");
		} else {
			*to++ = *at++;
		}
	}
	*to = '\0';
	return path;
}

/* A C function has one where it is renamed by `asm`, as much of glibc is. That is no better name.
 */
const char *entry_linkage_name(Dwarf_Die *entry)
{
	const char *name =
		entry_text(entry, DW_AT_linkage_name) ?: entry_text(entry, DW_AT_MIPS_linkage_name);

	return name && mangling_of(name) != NOT_MANGLED ? name : NULL;
}

Dwarf_Die declaration_of(Dwarf_Die *entry)
{
	Dwarf_Die declaration = *entry;
	Dwarf_Attribute reference;
	Dwarf_Die next;

	for (int i = 0;
	     i < MAX_REFERENCES &&
	     dwarf_formref_die(dwarf_attr(&declaration, DW_AT_abstract_origin, &reference)
				       ?: dwarf_attr(&declaration, DW_AT_specification, &reference),
			       &next);
	     i++)
		declaration = next;
	return declaration;
}

/* Returns whether to go into the entry. */
typedef bool entry_visitor(void *context, Dwarf_Die *entry, int tag, Dwarf_Die *parent);

/*
 * From `entry` on. Returns the end of the list, or NULL if it is damaged. LLVM gives entries no
 * link to their siblings, so libdw would read all that lies below one again for each level above
 * it.
 */
static char *walk_list(Dwarf_Die *parent, Dwarf_Die entry, entry_visitor *visit, void *context,
		       size_t depth)
{
	for (int tag; (tag = dwarf_tag(&entry)) != DW_TAG_invalid;) {
		Dwarf_Die next = {0};

		if (visit(context, &entry, tag, parent) && depth < MAX_NESTING &&
		    dwarf_child(&entry, &next) == 0) {
			char *end = walk_list(&entry, next, visit, context, depth + 1);

			/* A link to a sibling could lead back into what was just read. */
			if (!end)
				return NULL;
			next = (Dwarf_Die){.addr = end + 1, .cu = entry.cu};
		} else {
			int ended = dwarf_siblingof(&entry, &next);

			if (ended)
				return ended > 0 ? next.addr : NULL;
		}
		entry = next;
	}
	return entry.addr;
}

static void walk(Dwarf_Die *parent, entry_visitor *visit, void *context)
{
	Dwarf_Die first;

	if (dwarf_child(parent, &first) == 0)
		walk_list(parent, first, visit, context, 1);
}

/* gcc puts a lambda's code in its type, and that in a function. */
static bool may_hold_code(int tag)
{
	return tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
	       tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block ||
	       tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
	       tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type;
}

void entry_ranges_add(entry_ranges *ranges, const struct debug_unit *unit, Dwarf_Die *entry)
{
	uint64_t unit_base =
		unit && unit->base && dwarf_hasattr(entry, DW_AT_ranges) ? unit->base : 0;
	Dwarf_Addr base = 0;
	Dwarf_Addr start;
	Dwarf_Addr end;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;) {
		uint64_t shift = base ? 0 : unit_base;

		/* Linkers put the code that they dropped at 0 or 1. */
		if (start + shift > 1 && start < end)
			*VEC_ADD(*ranges) =
				(struct entry_range){start + shift, end + shift, *entry};
	}
}

const struct entry_range *entry_ranges_find(const entry_ranges *ranges, uint64_t address)
{
	size_t after = VEC_LOWER_BOUND(range, *ranges, range->start <= address);

	return after > 0 && address < ranges->items[after - 1].end ? &ranges->items[after - 1]
								   : NULL;
}

/* clang leaves the index of addresses out. */
struct debug_unit *debug_info_unit_at(struct debug_info *info, uint64_t address)
{
	if (info->unit_ranges.capacity == 0 && info->units.count > 0) {
		(void)VEC_RESERVE(info->unit_ranges, 1);
		VEC_FOR (unit, info->units)
			entry_ranges_add(&info->unit_ranges, NULL, &unit->skeleton);
		VEC_SORT_BY(info->unit_ranges, start);
	}

	const struct entry_range *range = entry_ranges_find(&info->unit_ranges, address);

	if (!range)
		return NULL;
	return joined(info, &info->units.items[VEC_LOWER_BOUND(
				    unit, info->units, unit->skeleton.addr < range->entry.addr)]);
}

struct range_search {
	const struct debug_unit *unit;
	entry_ranges *ranges;
};

static bool is_function_with_code(Dwarf_Die *entry)
{
	return dwarf_tag(entry) == DW_TAG_subprogram &&
	       (dwarf_hasattr(entry, DW_AT_low_pc) || dwarf_hasattr(entry, DW_AT_ranges));
}

static void add_function(void *context, Dwarf_Die *entry)
{
	struct range_search *search = context;

	entry_ranges_add(search->ranges, search->unit, entry);
}

Dwarf_Die *debug_info_function_at(struct debug_info *info, uint64_t address)
{
	struct debug_unit *unit = debug_info_unit_at(info, address);

	if (unit && !TAKE_LEAVING(unit->has_functions, true)) {
		skim_unit(&unit->entry, is_function_with_code, add_function,
			  &(struct range_search){unit, &unit->functions});
		VEC_SORT_BY(unit->functions, start);
	}

	const struct entry_range *range =
		unit ? entry_ranges_find(&unit->functions, address) : NULL;

	return range ? (Dwarf_Die *)&range->entry : NULL;
}

static bool add_call(void *context, Dwarf_Die *entry, int tag, Dwarf_Die *parent)
{
	struct range_search *search = context;

	if (tag == DW_TAG_inlined_subroutine)
		entry_ranges_add(search->ranges, search->unit, entry);
	return tag == DW_TAG_lexical_block;
}

void entry_ranges_of_calls(entry_ranges *ranges, const struct debug_unit *unit, Dwarf_Die *entry)
{
	walk(entry, add_call, &(struct range_search){unit, ranges});
	VEC_SORT_BY(*ranges, start);
}

/* A large function has many samples, so each entry's calls are listed once. */
static const entry_ranges *calls_in(struct debug_info *info, struct debug_unit *unit,
				    Dwarf_Die *entry)
{
	uint64_t *number = int_map_place(&info->call_numbers, (uintptr_t)entry->addr);

	if (!*number) {
		entry_ranges_of_calls(VEC_ADD(info->calls), unit, entry);
		*number = info->calls.count;
	}
	return &info->calls.items[*number - 1];
}

void debug_info_chain_at(struct debug_info *info, uint64_t address, struct inlined_chain *chain)
{
	struct debug_unit *unit = debug_info_unit_at(info, address);
	Dwarf_Die *outer = debug_info_function_at(info, address);

	for (chain->count = 0; outer && chain->count < MAX_NESTING;) {
		const struct entry_range *call =
			entry_ranges_find(calls_in(info, unit, outer), address);

		outer = call ? &chain->calls[chain->count++] : NULL;
		if (outer)
			*outer = call->entry;
	}
}

struct copy_search {
	struct debug_unit *unit;
	/* By origin: its stem if all of its copies are wanted, else IS_LISTED. */
	struct int_map origins;
};

enum { IS_LISTED = 1 };

static bool is_copy(Dwarf_Die *entry)
{
	return dwarf_tag(entry) == DW_TAG_inlined_subroutine;
}

static void add_copy(void *context, Dwarf_Die *entry)
{
	struct copy_search *search = context;
	Dwarf_Attribute reference;
	Dwarf_Die origin;

	if (!dwarf_formref_die(dwarf_attr(entry, DW_AT_abstract_origin, &reference), &origin))
		return;

	uint64_t *known = int_map_place(&search->origins, (uintptr_t)origin.addr);
	uint64_t stem = *known ?: name_stem(dwarf_diename(&origin) ?: "");

	if (!*known)
		*known = dwarf_hasattr_integrate(&origin, DW_AT_decl_line) ? IS_LISTED : stem;
	if (stem != IS_LISTED)
		*VEC_PUSH(search->unit->copies) = (struct inlined_copy){stem, entry->addr};
}

static int compare_copies(const void *left, const void *right)
{
	const struct inlined_copy *a = left;
	const struct inlined_copy *b = right;

	return COMPARE(a->stem, b->stem) ?: COMPARE(a->entry, b->entry);
}

void debug_info_list_copies(struct debug_info *info, struct debug_unit *unit)
{
	struct copy_search search = {.unit = joined(info, unit)};

	if (TAKE_LEAVING(unit->has_copies, true))
		return;
	skim_unit(&unit->entry, is_copy, add_copy, &search);
	VEC_SORT(unit->copies, compare_copies);
	int_map_free(&search.origins);
}

Dwarf_Die inlined_copy_entry(const struct debug_unit *unit, const struct inlined_copy *copy)
{
	return (Dwarf_Die){.addr = copy->entry, .cu = unit->entry.cu};
}

static bool note_scope(void *context, Dwarf_Die *entry, int tag, Dwarf_Die *parent)
{
	if (tag == DW_TAG_inlined_subroutine || !may_hold_code(tag))
		return false;
	*int_map_place(context, (uintptr_t)entry->addr) = (uintptr_t)parent->addr;
	return true;
}

bool debug_info_scope_of(struct debug_info *info, Dwarf_Die *entry, Dwarf_Die *scope)
{
	Dwarf_Die unit;

	if (!dwarf_diecu(entry, &unit, NULL, NULL))
		return false;
	if (!TAKE_LEAVING(*int_map_place(&info->scopes, (uintptr_t)unit.addr), 1))
		walk(&unit, note_scope, &info->scopes);
	for (*scope = *entry; scope->addr != unit.addr;) {
		void *outer = (void *)(uintptr_t)int_map_get(&info->scopes, (uintptr_t)scope->addr);

		*scope = (Dwarf_Die){.addr = outer ?: unit.addr, .cu = unit.cu};
		if (scope->addr != unit.addr && dwarf_tag(scope) != DW_TAG_lexical_block)
			return true;
	}
	return false;
}

void debug_info_each_copy(struct debug_info *info, struct debug_unit *unit, skimmed_visitor *visit,
			  void *context)
{
	skim_unit(&joined(info, unit)->entry, is_copy, visit, context);
}

static bool defines_record(Dwarf_Die *entry)
{
	int tag = dwarf_tag(entry);

	return (tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
		tag == DW_TAG_union_type) &&
	       dwarf_hasattr(entry, DW_AT_name) && !dwarf_hasattr(entry, DW_AT_declaration);
}

/* Of its name, and of those of the namespaces and types around it. */
static uint64_t path_hash(struct debug_info *info, Dwarf_Die entry)
{
	uint64_t hash = 0;
	Dwarf_Die scope;

	for (int i = 0; i < MAX_NESTING; i++, entry = scope) {
		hash = hash_mix(hash, name_hash(dwarf_diename(&entry) ?: ""));
		if (!debug_info_scope_of(info, &entry, &scope))
			break;
	}
	return hash;
}

struct definition_search {
	struct debug_info *info;
	const char *name;
	uint64_t path_hash;
	void *found;
};

static void try_definition(void *context, Dwarf_Die *entry)
{
	struct definition_search *search = context;

	if (!search->found && text_compare_optional(dwarf_diename(entry), search->name) == 0 &&
	    path_hash(search->info, *entry) == search->path_hash)
		search->found = memcpy(VEC_ADD(search->info->found_types), entry, sizeof(*entry));
}

Dwarf_Die debug_info_find_definition(struct debug_info *info, Dwarf_Die *declaration)
{
	struct definition_search search = {info, dwarf_diename(declaration),
					   .path_hash = path_hash(info, *declaration)};

	if (!int_map_get(&info->definitions, search.path_hash)) {
		VEC_FOR (unit, info->units)
			if (!search.found && search.name)
				skim_unit(&joined(info, unit)->entry, defines_record,
					  try_definition, &search);
		if (!search.found)
			*VEC_ADD(info->found_types) = *declaration;
		*int_map_place(&info->definitions, search.path_hash) = info->found_types.count;
	}
	return info->found_types.items[int_map_get(&info->definitions, search.path_hash) - 1];
}
