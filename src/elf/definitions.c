#include "elf/definitions.h"

#include <dwarf.h>

#include "elf/code_origin.h"
#include "elf/demangle.h"
#include "elf/frame_text.h"
#include "elf/name_forms.h"

bool is_bare(Dwarf_Die *entry)
{
	return !dwarf_hasattr_integrate(entry, DW_AT_decl_line) && !entry_linkage_name(entry);
}

/* A macro may bring in lines of other files. The first file that is the program's own holds. */
static bool take_file(struct source_extent *extent, struct debug_unit *unit, const char *file)
{
	char *path CLEANUP(free) = unit_whole_path(unit, file);
	uint64_t hash = name_hash(path);

	if (extent->file && extent->file_hash == hash)
		return true;
	if (extent->file && (!source_is_foreign(extent->file) || source_is_foreign(file)))
		return false;
	extent->file = file;
	extent->unit = unit;
	extent->file_hash = hash;
	extent->positions.count = 0;
	return true;
}

static void add_position(struct source_extent *extent, struct debug_unit *unit, const char *file,
			 uint64_t line, uint64_t column)
{
	if (!file || !line)
		return;
	if ((extent->file != file || extent->unit != unit) && !take_file(extent, unit, file))
		return;

	source_position position = line << 32 | (uint32_t)column;
	size_t at = VEC_LOWER_BOUND(known, extent->positions, *known < position);

	if (at == extent->positions.count || extent->positions.items[at] != position)
		*VEC_INSERT(extent->positions, at) = position;
}

static uint64_t address_of_row(Dwarf_Lines *rows, size_t number)
{
	Dwarf_Addr address = 0;

	dwarf_lineaddr(dwarf_onesrcline(rows, number), &address);
	return address;
}

/* The rows that begin in the range, and in none of `calls`. */
static void add_rows(struct source_extent *extent, struct debug_unit *unit,
		     const struct entry_range *range, const entry_ranges *calls)
{
	Dwarf_Lines *rows;
	size_t count;
	size_t at = 0;

	if (dwarf_getsrclines(&unit->skeleton, &rows, &count) != 0)
		return;
	for (size_t high = count; at < high;) {
		size_t middle = at + (high - at) / 2;

		if (address_of_row(rows, middle) < range->start)
			at = middle + 1;
		else
			high = middle;
	}
	for (; at + 1 < count && address_of_row(rows, at) < range->end; at++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, at);
		uint64_t address = address_of_row(rows, at);
		bool is_end = false;
		int line = 0;
		int column = 0;

		dwarf_lineendsequence(row, &is_end);
		/* Of several rows for one address, only the last is surely of its instruction. */
		if (is_end || address_of_row(rows, at + 1) == address ||
		    entry_ranges_find(calls, address))
			continue;
		dwarf_lineno(row, &line);
		dwarf_linecol(row, &column);
		add_position(extent, unit, dwarf_linesrc(row, NULL, NULL), (unsigned)line,
			     (unsigned)column);
	}
}

static bool add_declaration(struct source_extent *extent, struct debug_unit *unit, Dwarf_Die *entry)
{
	uint64_t line = entry_number(entry, DW_AT_decl_line);

	if (line)
		add_position(extent, unit, entry_file(unit, entry, DW_AT_decl_file), line,
			     entry_number(entry, DW_AT_decl_column));
	if (line && extent->file)
		extent->declaration = *extent->positions.items;
	return line;
}

void extent_add_copy(struct source_extent *extent, struct debug_unit *unit, Dwarf_Die *entry)
{
	entry_ranges ranges = {0};
	entry_ranges calls = {0};

	if (add_declaration(extent, unit, entry))
		return;
	entry_ranges_add(&ranges, unit, entry);
	entry_ranges_of_calls(&calls, unit, entry);
	VEC_FOR (range, ranges)
		add_rows(extent, unit, range, &calls);
	VEC_FOR (call, calls)
		add_position(extent, unit, entry_file(unit, &call->entry, DW_AT_call_file),
			     entry_number(&call->entry, DW_AT_call_line),
			     entry_number(&call->entry, DW_AT_call_column));
	VEC_FREE(ranges);
	VEC_FREE(calls);
}

void extent_add_symbol(struct source_extent *extent, struct debug_info *info, uint64_t start,
		       uint64_t end)
{
	struct debug_unit *unit = debug_info_unit_at(info, start);
	Dwarf_Die *entry = debug_info_function_at(info, start);

	/* With only line tables, a function in which nothing is inlined has no entry. */
	if (entry)
		extent_add_copy(extent, unit, entry);
	else if (unit)
		add_rows(extent, unit, &(struct entry_range){start, .end = end},
			 &(entry_ranges){0});
}

/* A new string. gcc gives a lambda's type no name, but a place. */
static char *name_of_scope(Dwarf_Die *scope)
{
	const char *name = dwarf_diename(scope);

	if (name)
		return copy_string(name);
	if (dwarf_tag(scope) == DW_TAG_namespace)
		return copy_string("(anonymous namespace)");
	return format_string("{lambda at %u:%u}", (unsigned)entry_number(scope, DW_AT_decl_line),
			     (unsigned)entry_number(scope, DW_AT_decl_column));
}

static char *name_by_scopes(struct debug_info *info, Dwarf_Die *entry)
{
	char *name = copy_string(dwarf_diename(entry) ?: "???");
	Dwarf_Die inner = declaration_of(entry);
	Dwarf_Die scope;

	for (int i = 0; i < MAX_NESTING && debug_info_scope_of(info, &inner, &scope); i++) {
		const char *linkage = entry_linkage_name(&scope);
		char *outer CLEANUP(free) = linkage ? demangle(linkage) : name_of_scope(&scope);

		free(TAKE_LEAVING(name, format_string("%s::%s", outer, name)));
		if (linkage)
			break;
		inner = declaration_of(&scope);
	}
	return name;
}

bool is_of_c(Dwarf_Die *entry)
{
	Dwarf_Die declaration = declaration_of(entry);
	Dwarf_Die unit;
	int language = dwarf_diecu(&declaration, &unit, NULL, NULL) ? dwarf_srclang(&unit) : 0;

	return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
	       language == DW_LANG_C11;
}

char *definition_name(struct debug_info *info, struct debug_unit *unit, Dwarf_Die *entry,
		      const char *file)
{
	const char *linkage = entry_linkage_name(entry);

	if (linkage)
		return demangle(linkage);
	if (!unit->is_rust || !is_bare(entry))
		return !is_of_c(entry) ? name_by_scopes(info, entry)
				       : copy_string(dwarf_diename(entry) ?: "???");

	char *own CLEANUP(free) = short_name(dwarf_diename(entry) ?: "???");

	return file ? rust_path_by_file(own, file, dwarf_diename(&unit->entry) ?: "") : TAKE(own);
}
