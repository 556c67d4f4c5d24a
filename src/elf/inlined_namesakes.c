/*
 * Names inlined calls. A copy takes the name of its function's symbol if there is one, and else
 * gives way to all others.
 */
#include <dwarf.h>
#include <string.h>

#include "base/text.h"
#include "core/portable.h"
#include "elf/code_origin.h"
#include "elf/demangle.h"
#include "elf/namesake.h"

static struct namesake *root_of(struct namesake *namesake)
{
	while (namesake->twin)
		namesake = namesake->twin;
	return namesake;
}

/* The standard library and the crates of a registry: most units, and few of the user's functions.
 */
static bool is_foreign_crate(struct debug_unit *unit)
{
	if (!TAKE_LEAVING(unit->knows_origin, true))
		unit->is_foreign =
			source_is_foreign(entry_text(&unit->skeleton, DW_AT_comp_dir) ?: "");
	return unit->is_foreign &&
	       (unit->is_rust || dwarf_srclang(&unit->skeleton) == DW_LANG_Rust);
}

static struct namesake *add_copy(struct namesakes *namesakes, struct debug_unit *unit,
				 Dwarf_Die *call, namesake_list *group)
{
	uint64_t *known = int_map_place(&namesakes->inlined, (uintptr_t)declaration_of(call).addr);
	struct namesake *namesake = (struct namesake *)(uintptr_t)*known;

	if (!namesake) {
		namesake = *VEC_ADD(*group) = NEW(struct namesake);
		*namesake = (struct namesake){.unit = unit,
					      .entry = *call,
					      .linkage = entry_linkage_name(call),
					      .group = group};
		*known = (uintptr_t)namesake;
	}
	if (!namesake->name && (namesake->is_placed || is_bare(call))) {
		extent_add_copy(&namesake->extent, unit, call);
		namesake->is_placed = true;
	}
	return namesake;
}

static void join(struct namesake *a, struct namesake *b)
{
	a = root_of(a);
	b = root_of(b);
	if (a == b || (a->symbol && b->symbol))
		return;
	/* The one with a symbol, or else the one that reaches furthest, stands for both. */
	if (b->symbol ||
	    (!a->symbol && *VEC_LAST(b->extent.positions) > *VEC_LAST(a->extent.positions)))
		a->twin = b;
	else
		b->twin = a;
}

static uint64_t key_of(const struct namesake *namesake, source_position position, bool may_nest)
{
	return hash_mix(namesake->extent.file_hash, may_nest ? position : position_line(position));
}

/*
 * With only line tables, two copies are of one function if one has code at the last position of the
 * other. Their first positions could lie in a macro that several functions use.
 */
static void join_by_positions(const namesake_list *placed, bool may_nest)
{
	struct int_map lasts CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (at, *placed) {
		uint64_t *last = int_map_place(
			&lasts, key_of(*at, *VEC_LAST((*at)->extent.positions), may_nest));

		*last = *last ?: (uintptr_t)*at;
	}
	VEC_FOR (at, *placed) {
		VEC_FOR (position, (*at)->extent.positions) {
			uint64_t other = int_map_get(&lasts, key_of(*at, *position, may_nest));

			if (other)
				join(*at, (struct namesake *)(uintptr_t)other);
		}
	}
}

/* A copy that was not inlined has its function's whole code, so any line between its ends is its
 * own. */
static void join_by_range(const namesake_list *placed, struct namesake *copy)
{
	uint32_t line = position_line(*VEC_LAST(copy->extent.positions));
	struct namesake *nearest = NULL;

	VEC_FOR (at, *placed) {
		const struct source_extent *extent = &(*at)->extent;

		if ((*at)->symbol && position_line(*extent->positions.items) <= line &&
		    line <= position_line(*VEC_LAST(extent->positions)) &&
		    extent->file_hash == copy->extent.file_hash &&
		    (!nearest ||
		     *VEC_LAST(extent->positions) < *VEC_LAST(nearest->extent.positions)))
			nearest = *at;
	}
	if (nearest)
		join(copy, nearest);
}

/* To place a symbol reads all lines of its unit. The standard library has instances in every one.
 */
static bool may_be_of_a_copy(const struct namesake *symbol, const struct name_table *crates)
{
	VEC_FOR (crate, crates->texts)
		if (strstr(symbol->name, *crate))
			return !name_is_standard(symbol->name);
	return false;
}

static void join_bare_copies(struct namesakes *namesakes, const namesake_list *group, uint64_t stem,
			     const struct debug_unit *only)
{
	bool may_nest = stem == name_stem("{{closure}}") || stem == name_stem("operator()");
	namesake_list symbols CLEANUP_VEC = {0};
	namesake_list placed CLEANUP_VEC = {0};
	struct name_table crates CLEANUP_IN_PLACE(name_table_free) = {0};

	VEC_FOR (at, *group) {
		char *crate CLEANUP(free) = copy_bytes(
			(*at)->name, (*at)->unit->is_rust ? strcspn((*at)->name, ":") : 0);

		name_table_add(&crates, crate);
	}
	namesakes_find_symbols(namesakes, NULL, stem, 0, &symbols);
	VEC_FOR (at, symbols) {
		struct debug_unit *unit =
			debug_info_unit_at(&namesakes->info, (*at)->symbol->start);

		if (unit &&
		    ((*at)->symbol->is_sought || (only ? unit == only : !is_foreign_crate(unit)) ||
		     may_be_of_a_copy(*at, &crates)))
			namesake_place(namesakes, *at);
		if ((*at)->extent.file)
			*VEC_ADD(placed) = *at;
	}
	VEC_FOR (at, *group)
		if ((*at)->is_placed && (*at)->extent.file)
			*VEC_ADD(placed) = *at;
	join_by_positions(&placed, may_nest);
	VEC_FOR (at, placed)
		if (!may_nest && !root_of(*at)->symbol)
			join_by_range(&placed, *at);
}

/* gcc gives no linkage name to what is static, but a copy that was not inlined refers to it too. */
static void join_by_declaration(struct namesakes *namesakes, uint64_t stem)
{
	namesake_list symbols CLEANUP_VEC = {0};

	namesakes_find_symbols(namesakes, NULL, stem, 0, &symbols);
	VEC_FOR (at, symbols) {
		Dwarf_Die *entry =
			(*at)->symbol->is_local
				? debug_info_function_at(&namesakes->info, (*at)->symbol->start)
				: NULL;
		struct namesake *copy =
			(struct namesake *)(uintptr_t)(entry ? int_map_get(
								       &namesakes->inlined,
								       (uintptr_t)declaration_of(
									       entry)
									       .addr)
							     : 0);

		if (copy && !copy->twin && !copy->shown)
			copy->twin = *at;
	}
}

/* The inlined functions of one stem, in the program's own units or in `only`. */
static const namesake_list *group_of(struct namesakes *namesakes, uint64_t stem,
				     struct debug_unit *only)
{
	uint64_t *known = int_map_place(&namesakes->groups, hash_mix(stem, (uintptr_t)only));
	bool has_bare = false;
	bool has_unlinked = false;

	if (*known)
		return (namesake_list *)(uintptr_t)*known;

	namesake_list *group = NEW(namesake_list);

	*known = (uintptr_t)group;
	VEC_FOR (unit, namesakes->info.units) {
		if (only ? unit != only : is_foreign_crate(unit))
			continue;
		debug_info_list_copies(&namesakes->info, unit);
		for (size_t i = VEC_LOWER_BOUND(copy, unit->copies, copy->stem < stem);
		     i < unit->copies.count && unit->copies.items[i].stem == stem; i++) {
			Dwarf_Die call = inlined_copy_entry(unit, &unit->copies.items[i]);

			add_copy(namesakes, unit, &call, group);
		}
	}
	VEC_FOR (at, *group) {
		(*at)->name = definition_name(&namesakes->info, (*at)->unit, &(*at)->entry,
					      (*at)->extent.file);
		(*at)->name_hash = name_hash((*at)->name);
		has_bare |= (*at)->is_placed;
		has_unlinked |= !(*at)->linkage && !is_of_c(&(*at)->entry);
	}
	if (has_unlinked)
		join_by_declaration(namesakes, stem);
	if (has_bare)
		join_bare_copies(namesakes, group, stem, only);
	return group;
}

static void settle_inlined(struct namesakes *namesakes, struct namesake *function,
			   const namesake_list *inlined)
{
	namesake_list group CLEANUP_VEC = {0};
	const char *raw = function->linkage ?: is_of_c(&function->entry) ? function->name : NULL;

	namesakes_find_symbols(namesakes, raw, name_stem(function->name), function->name_hash,
			       &group);
	VEC_FOR (at, group)
		namesakes_of_symbol(namesakes, (*at)->symbol);
	*VEC_ADD(group) = function;
	VEC_FOR (at, *inlined)
		if (*at != function && !(*at)->twin && (*at)->name_hash == function->name_hash)
			*VEC_ADD(group) = *at;
	namesakes_settle(namesakes, &group);
}

/* To search a whole program for the namesakes of a library's function would read all its lines. */
static bool is_of_library(struct namesakes *namesakes, struct debug_unit *unit, Dwarf_Die *call)
{
	struct source_extent extent = {0};

	if (is_bare(call))
		extent_add_copy(&extent, unit, call);
	VEC_FREE(extent.positions);
	return is_system_library(namesakes->path) || is_foreign_crate(unit) ||
	       (extent.file && source_is_foreign(extent.file));
}

static struct namesake *find_inlined(struct namesakes *namesakes, struct debug_unit *unit,
				     Dwarf_Die *call)
{
	uintptr_t declaration = (uintptr_t)declaration_of(call).addr;
	struct namesake *found =
		(struct namesake *)(uintptr_t)int_map_get(&namesakes->inlined, declaration);

	if (found)
		return found;

	static const namesake_list none;
	namesake_list alone CLEANUP_VEC = {0};
	const char *linkage = entry_linkage_name(call);
	char *name CLEANUP(free) = linkage ? demangle(linkage) : NULL;
	bool is_known = is_known_by_path(namesakes, linkage, name);
	/* A library's Rust function is told apart only from symbols. */
	bool is_alone = !is_known && has_rust_path(linkage, name) &&
			(is_foreign_crate(unit) ||
			 source_is_foreign(entry_file(unit, call, DW_AT_decl_file) ?: ""));

	if (!is_known && !is_alone) {
		group_of(namesakes, name_stem(dwarf_diename(call) ?: ""),
			 is_of_library(namesakes, unit, call) ? unit : NULL);
		found = (struct namesake *)(uintptr_t)int_map_get(&namesakes->inlined, declaration);
	}
	if (!found) {
		found = add_copy(namesakes, unit, call, &alone);
		found->group = &none;
		found->name = TAKE(name)
				      ?: definition_name(&namesakes->info, unit, call,
							 found->extent.file);
		found->name_hash = name_hash(found->name);
		if (!is_alone)
			found->shown = text_valid(found->name, strlen(found->name));
	}
	return found;
}

struct inlined_function namesakes_of_inlined(struct namesakes *namesakes, struct debug_unit *unit,
					     Dwarf_Die *call)
{
	struct namesake *copy = find_inlined(namesakes, unit, call);
	struct namesake *function = root_of(copy);

	if (!function->symbol && !function->shown)
		settle_inlined(namesakes, function, function->group);
	function = root_of(function);
	if (!function->symbol)
		return (struct inlined_function){
			unit->is_rust ? namesake_with_version(namesakes, function, function->shown)
				      : function->shown,
			NULL};

	const char *name = namesakes_of_symbol(namesakes, function->symbol);

	/* Line tables do not tell which instance it is. Legacy mangling names none. */
	if (!copy->shown && is_bare(call) && mangling_of(function->symbol->raw) != RUST_LEGACY)
		copy->shown = short_name(name);
	return (struct inlined_function){copy->shown ?: name, function->symbol};
}
