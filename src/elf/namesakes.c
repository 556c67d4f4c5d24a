/*
 * A symbol's name depends only on the other symbols, so that it is the same for those who read no
 * inlined calls. An inlined copy takes the name of its function's symbol if there is one, and else
 * gives way to all others. Only functions with one stem are ever compared.
 */
#include "elf/namesakes.h"

#include <dwarf.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/portable.h"
#include "elf/code_origin.h"
#include "elf/demangle.h"
#include "elf/frame_text.h"
#include "elf/name_forms.h"

typedef VEC(struct namesake *) namesake_list;

struct namesake {
	/* It has a symbol, or else is inlined. */
	struct symbol *symbol;
	struct debug_unit *unit;
	Dwarf_Die entry;
	/* Mangled, or NULL. */
	const char *linkage;
	char *name;
	uint64_t name_hash;
	bool is_sought;
	bool is_placed;
	struct source_extent extent;
	/* Another of the same function, up to the one that stands for it. */
	struct namesake *twin;
	uint64_t identity;
	/* NULL until it is settled. */
	char *shown;
	/* For a symbol: what its instances go by. */
	char *general;
	/* For one that is inlined: those that it was found with. */
	const namesake_list *group;
};

/* From the least that may tell two places apart to what always does. */
enum detail { BY_FILE, BY_LINE, BY_COLUMN, BY_PATH };

struct debug_info *namesakes_debug_info(struct namesakes *namesakes)
{
	if (!TAKE_LEAVING(namesakes->has_info, true))
		debug_info_open(&namesakes->info, namesakes->file, namesakes->path,
				namesakes->root_fd);
	return &namesakes->info;
}

static char *valid(char *text)
{
	char *owned CLEANUP(free) = text;

	return text_valid(owned, strlen(owned));
}

static struct namesake *namesake_of(struct namesakes *namesakes, struct symbol *symbol)
{
	if (!namesakes->of_symbols)
		namesakes->of_symbols =
			allocate(namesakes->symbols->count, sizeof(struct namesake *));

	struct namesake **namesake = &namesakes->of_symbols[symbol - namesakes->symbols->items];
	const char *name = symbol_name(symbol);

	if (!*namesake) {
		*namesake = NEW(struct namesake);
		**namesake = (struct namesake){
			symbol, .name = copy_bytes(name, strlen(name) - strlen(part_suffix(name))),
			.linkage = mangling_of(symbol->raw) == NOT_MANGLED ? NULL : symbol->raw};
		(*namesake)->name_hash = name_hash((*namesake)->name);
	}
	return *namesake;
}

static void namesake_list_free(namesake_list *list)
{
	VEC_FREE(*list);
}

static void chains_add(struct symbol_chains *chains, uint64_t key, size_t number)
{
	chains->next[number] =
		(uint32_t)TAKE_LEAVING(*int_map_place(&chains->firsts, key), number + 1);
}

/* The two are equal for a C function, and must not cancel out. */
static uint64_t named_key(uint64_t key, uint64_t name_hash)
{
	return hash_mix(hash_mix(0, key), name_hash);
}

static void list_chain(struct namesakes *namesakes, const struct symbol_chains *chains,
		       uint64_t key, namesake_list *found)
{
	for (uint64_t at = int_map_get(&chains->firsts, key); at; at = chains->next[at - 1])
		*VEC_PUSH(*found) = namesake_of(namesakes, &namesakes->symbols->items[at - 1]);
}

/*
 * Appends the symbols of a stem, or with `raw` those that begin as it does, for which no other has
 * to be demangled. A `name_hash` of 0 stands for any.
 */
static void find_symbols(struct namesakes *namesakes, const char *raw, uint64_t stem,
			 uint64_t name_hash, namesake_list *found)
{
	struct symbol_index *index = raw ? &namesakes->by_beginning : &namesakes->by_stem;
	struct symbol *symbols = namesakes->symbols->items;
	uint64_t key = raw ? symbol_beginning(raw) : stem;
	namesake_list all CLEANUP_IN_PLACE(namesake_list_free) = {0};

	if (!index->by_key.next) {
		index->by_key.next = allocate(namesakes->symbols->count + 1, sizeof(uint32_t));
		index->by_name.next = allocate(namesakes->symbols->count + 1, sizeof(uint32_t));
		for (size_t i = namesakes->symbols->count; i-- > 0;)
			chains_add(&index->by_key,
				   raw ? symbol_beginning(symbols[i].raw)
				       : name_stem(symbol_name(&symbols[i])),
				   i);
	}
	if (!name_hash) {
		list_chain(namesakes, &index->by_key, key, found);
		return;
	}
	if (!TAKE_LEAVING(*int_map_place(&index->named_keys, key), true))
		list_chain(namesakes, &index->by_key, key, &all);
	for (size_t i = all.count; i-- > 0;)
		chains_add(&index->by_name, named_key(key, all.items[i]->name_hash),
			   (size_t)(all.items[i]->symbol - symbols));
	list_chain(namesakes, &index->by_name, named_key(key, name_hash), found);
}

static void symbol_index_free(struct symbol_index *index)
{
	int_map_free(&index->by_key.firsts);
	int_map_free(&index->by_name.firsts);
	int_map_free(&index->named_keys);
	free(index->by_key.next);
	free(index->by_name.next);
}

static void place(struct namesakes *namesakes, struct namesake *namesake)
{
	if (TAKE_LEAVING(namesake->is_placed, true))
		return;
	if (namesake->symbol)
		extent_add_symbol(&namesake->extent, namesakes_debug_info(namesakes),
				  namesake->symbol->start, namesake->symbol->end);
	else
		extent_add_copy(&namesake->extent, namesake->unit, &namesake->entry);
}

static struct namesake *root_of(struct namesake *namesake)
{
	while (namesake->twin)
		namesake = namesake->twin;
	return namesake;
}

/* Legacy mangling does not number the closures of a function. */
static bool is_unique_by_mangling(const char *linkage, const char *name)
{
	enum mangling mangling = linkage ? mangling_of(linkage) : NOT_MANGLED;

	return mangling == RUST_V0 || (mangling == RUST_LEGACY &&
				       (!strstr(linkage, "closure") ||
					!strstr(name, "::{{closure}}") || frame_is_foreign(name)));
}

/* Where there is no debug information, the symbol table tells in which file a local one lies. */
static uint64_t identity_by_symbol(const struct symbol *symbol, bool has_global_namesake)
{
	if (mangling_of(symbol->raw) == RUST_LEGACY)
		return strtoull(legacy_hash(symbol->raw) + 1, NULL, 16);

	char *own_suffix CLEANUP(free) = renaming_suffix(symbol->raw);

	if (!*own_suffix &&
	    (!symbol->is_local || (has_global_namesake && strchr(symbol->raw, '.'))))
		return 0;
	return hash_mix(name_hash(own_suffix), symbol->file_number);
}

static uint64_t identity_of(struct namesakes *namesakes, struct namesake *namesake,
			    bool has_global_namesake)
{
	if (namesake->linkage && is_unique_in_program(namesake->linkage))
		return 0;
	place(namesakes, namesake);
	if (namesake->extent.file)
		return hash_mix(namesake->extent.file_hash, *VEC_LAST(namesake->extent.positions));
	return namesake->symbol ? identity_by_symbol(namesake->symbol, has_global_namesake) : 1;
}

static char *place_text(const struct namesake *namesake, enum detail detail)
{
	const char *file = namesake->extent.file;
	const struct symbol *symbol = namesake->symbol;

	if (!file && (!symbol || !namesake->identity))
		return copy_string("");
	if (!file && mangling_of(symbol->raw) == RUST_LEGACY)
		return format_string("@%.*s", detail == BY_FILE ? 5 : 17, legacy_hash(symbol->raw));
	if (!file)
		return detail < BY_PATH && symbol->file
			       ? format_string("@%s", symbol->file)
			       : format_string("@0x%" PRIx64, symbol->start);

	source_position last = *VEC_LAST(namesake->extent.positions);

	if (detail == BY_FILE)
		return format_string("@%s", path_basename(file));
	if (detail == BY_LINE)
		return format_string("@%s:%u", path_basename(file), position_line(last));
	return format_string("@%s:%u:%u", detail == BY_PATH ? file : path_basename(file),
			     position_line(last), (uint32_t)last);
}

static bool tells_apart(const namesake_list *functions, enum detail detail)
{
	struct name_table texts CLEANUP_IN_PLACE(name_table_free) = {0};

	VEC_FOR (function, *functions) {
		char *text CLEANUP(free) = place_text(*function, detail);

		name_table_add(&texts, text);
	}
	return texts.texts.count == functions->count;
}

/* Each version of an exported function has a symbol of its own. */
static bool is_global(const struct namesake *namesake)
{
	return namesake->symbol && !namesake->symbol->is_local &&
	       mangling_of(namesake->symbol->raw) != RUST_LEGACY;
}

/* Returns the one that is global, or NULL. */
static struct namesake *identify(struct namesakes *namesakes, const namesake_list *group)
{
	struct namesake *global = NULL;

	VEC_FOR (at, *group)
		global = global ?: is_global(*at) ? *at : NULL;
	VEC_FOR (at, *group)
		(*at)->identity = identity_of(namesakes, is_global(*at) ? global : *at, global);
	return global;
}

/* All have one name and the same parameters. Symbols come first. A global one needs no place. */
static void settle_places(struct namesakes *namesakes, const namesake_list *group,
			  const char *parameters, bool is_name_taken)
{
	struct namesake *global =
		group->count > 1 || is_name_taken ? identify(namesakes, group) : NULL;
	struct int_map firsts CLEANUP_IN_PLACE(int_map_free) = {0};
	namesake_list functions = {0};
	enum detail detail = is_name_taken ? BY_LINE : BY_FILE;

	VEC_FOR (at, *group) {
		uint64_t *first = int_map_place(&firsts, (*at)->identity);

		if (!*first)
			*first = (uintptr_t)(*VEC_ADD(functions) = *at);
		else if (!(*at)->symbol)
			(*at)->twin = (struct namesake *)(uintptr_t)*first;
	}
	while (functions.count > 1 && detail < BY_PATH && !tells_apart(&functions, detail))
		detail++;
	VEC_FOR (at, *group) {
		struct namesake *first =
			(struct namesake *)(uintptr_t)int_map_get(&firsts, (*at)->identity);
		bool needs_place = (functions.count > 1 || is_name_taken) &&
				   !(global && global->identity == first->identity);
		char *where CLEANUP(free) = needs_place ? place_text(first, detail) : NULL;

		if (!(*at)->shown && !(*at)->twin)
			(*at)->shown = valid(
				format_string("%s%s%s", (*at)->name, parameters, where ?: ""));
	}
	VEC_FREE(functions);
}

/* All have one name. Those that are settled stay as they are. */
static void settle(struct namesakes *namesakes, const namesake_list *group)
{
	struct name_table parameter_lists CLEANUP_IN_PLACE(name_table_free) = {0};
	VEC(namesake_list) overloads = {0};

	VEC_FOR (at, *group) {
		char *parameters CLEANUP(free) =
			group->count > 1 && (*at)->linkage ? parameters_of((*at)->linkage) : NULL;
		uint32_t number = name_table_add(&parameter_lists, parameters ?: "");
		namesake_list *overload = VEC_REACH(overloads, number);

		*VEC_ADD(*overload) = *at;
	}
	for (uint32_t i = 0; i < overloads.count; i++) {
		const char *parameters = overloads.count > 1 ? name_text(&parameter_lists, i) : "";

		/* gcc gives no linkage name to a static function that it has inlined everywhere. */
		settle_places(namesakes, &overloads.items[i], parameters,
			      overloads.count > 1 && !*parameters &&
				      !(*overloads.items[i].items)->symbol);
		VEC_FREE(overloads.items[i]);
	}
	VEC_FREE(overloads);
}

static const char *with_version(struct namesakes *namesakes, struct namesake *function,
				const char *name)
{
	if (!may_have_versions(&namesakes->versions, namesakes_debug_info(namesakes), name))
		return name;
	place(namesakes, function);

	char *path CLEANUP(free) = function->extent.file ? unit_whole_path(function->extent.unit,
									   function->extent.file)
							 : NULL;

	return path ? name_with_version(&namesakes->versions, name, path) : name;
}

const char *namesakes_of_symbol(struct namesakes *namesakes, struct symbol *symbol)
{
	if (is_unique_by_mangling(symbol->raw, symbol_name(symbol)))
		return with_version(namesakes, namesake_of(namesakes, symbol), symbol_name(symbol));

	struct namesake *namesake = namesake_of(namesakes, symbol);

	if (!namesake->shown) {
		namesake_list group CLEANUP_IN_PLACE(namesake_list_free) = {0};

		find_symbols(namesakes, symbol->raw, 0, namesake->name_hash, &group);
		settle(namesakes, &group);
	}
	return namesake->shown;
}

void namesakes_seek(struct namesakes *namesakes, struct symbol *symbol)
{
	namesake_of(namesakes, symbol)->is_sought = true;
}

char *namesakes_of_callee(struct namesakes *namesakes, struct symbol *symbol)
{
	const char *name = namesakes_of_symbol(namesakes, symbol);

	return format_string("%s%s", name,
			     name == symbol->name ? "" : part_suffix(symbol_name(symbol)));
}

/* `impl From<A> for X` and `impl From<B> for X` differ only in what looks like an instance. */
static void generalise(struct namesakes *namesakes, uint64_t stem)
{
	enum { SEVERAL = 1 };
	namesake_list group CLEANUP_IN_PLACE(namesake_list_free) = {0};
	struct int_map blocks CLEANUP_IN_PLACE(int_map_free) = {0};

	find_symbols(namesakes, NULL, stem, 0, &group);
	for (int pass = 0; pass < 2; pass++) {
		VEC_FOR (at, group) {
			struct namesake *namesake = *at;
			const char *raw = namesake->symbol->raw;

			namesake->general = namesake->general ?: short_name(namesake->name);

			uint64_t block = impl_block_of(raw, namesake->name) | 2;
			uint64_t *known = int_map_place(&blocks, name_hash(namesake->general) +
									 mangling_of(raw));

			*known = !*known || *known == block ? block : SEVERAL;
			if (pass && *known == SEVERAL)
				free(TAKE_LEAVING(namesake->general, copy_string(namesake->name)));
		}
	}
}

char *namesakes_of_instances(struct namesakes *namesakes, struct symbol *symbol)
{
	const char *name = symbol_name(symbol);
	const char *shown = namesakes_of_symbol(namesakes, symbol);
	size_t length = strlen(name) - strlen(part_suffix(name));
	const char *where = strchrnul(shown + length, '@');

	if (!strchr(name, '<'))
		return format_string("%.*s%s%s", (int)length, name, where, name + length);

	struct namesake *namesake = namesake_of(namesakes, symbol);

	if (!namesake->general)
		generalise(namesakes, name_stem(name));
	return format_string("%s%s%s", namesake->general, where, name + length);
}

static bool is_plain_name_shared(struct namesakes *namesakes, struct symbol *symbol,
				 const char *own_plain)
{
	namesake_list group CLEANUP_IN_PLACE(namesake_list_free) = {0};
	char *own CLEANUP(free) = namesakes_of_instances(namesakes, symbol);

	find_symbols(namesakes, NULL, name_stem(symbol_name(symbol)), 0, &group);
	VEC_FOR (at, group) {
		char *plain CLEANUP(free) = plain_name(symbol_name((*at)->symbol));
		char *other CLEANUP(free) =
			strcmp(plain, own_plain) == 0
				? namesakes_of_instances(namesakes, (*at)->symbol)
				: NULL;

		if (other && strcmp(other, own) != 0)
			return true;
	}
	return false;
}

bool namesakes_share_plain_name(struct namesakes *namesakes, struct symbol *symbol)
{
	char *plain CLEANUP(free) = plain_name(symbol_name(symbol));
	uint64_t *known = int_map_place(&namesakes->shared_plain_names, name_hash(plain));

	*known = *known ?: 1U + is_plain_name_shared(namesakes, symbol, plain);
	return *known > 1;
}

/* The standard library and the crates of a registry: most units, and few of the user's functions.
 */
static bool is_foreign_crate(struct debug_unit *unit)
{
	const char *directory = entry_text(&unit->skeleton, DW_AT_comp_dir);

	return directory && source_is_foreign(directory) &&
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
	namesake_list symbols CLEANUP_IN_PLACE(namesake_list_free) = {0};
	namesake_list placed CLEANUP_IN_PLACE(namesake_list_free) = {0};
	struct name_table crates CLEANUP_IN_PLACE(name_table_free) = {0};

	VEC_FOR (at, *group) {
		char *crate CLEANUP(free) = copy_bytes(
			(*at)->name, (*at)->unit->is_rust ? strcspn((*at)->name, ":") : 0);

		name_table_add(&crates, crate);
	}
	find_symbols(namesakes, NULL, stem, 0, &symbols);
	VEC_FOR (at, symbols) {
		struct debug_unit *unit =
			debug_info_unit_at(&namesakes->info, (*at)->symbol->start);

		if (unit && ((*at)->is_sought || (only ? unit == only : !is_foreign_crate(unit)) ||
			     may_be_of_a_copy(*at, &crates)))
			place(namesakes, *at);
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
	namesake_list symbols CLEANUP_IN_PLACE(namesake_list_free) = {0};

	find_symbols(namesakes, NULL, stem, 0, &symbols);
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
	namesake_list group CLEANUP_IN_PLACE(namesake_list_free) = {0};
	const char *raw = function->linkage ?: is_of_c(&function->entry) ? function->name : NULL;

	find_symbols(namesakes, raw, name_stem(function->name), function->name_hash, &group);
	VEC_FOR (at, group)
		namesakes_of_symbol(namesakes, (*at)->symbol);
	*VEC_ADD(group) = function;
	VEC_FOR (at, *inlined)
		if (*at != function && !(*at)->twin && (*at)->name_hash == function->name_hash)
			*VEC_ADD(group) = *at;
	settle(namesakes, &group);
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
	const char *linkage = found ? NULL : entry_linkage_name(call);
	char *name CLEANUP(free) = linkage ? demangle(linkage) : NULL;
	static const namesake_list none;
	namesake_list alone = {0};

	if (!found && !is_unique_by_mangling(linkage, name)) {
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
		found->shown = text_valid(found->name, strlen(found->name));
	}
	VEC_FREE(alone);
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
			unit->is_rust ? with_version(namesakes, function, function->shown)
				      : function->shown,
			NULL};

	const char *name = namesakes_of_symbol(namesakes, function->symbol);

	/* Line tables do not tell which instance it is. Legacy mangling names none. */
	if (!copy->shown && is_bare(call) && mangling_of(function->symbol->raw) != RUST_LEGACY)
		copy->shown = short_name(name);
	return (struct inlined_function){copy->shown ?: name, function->symbol};
}

static void namesake_free(struct namesake *namesake)
{
	if (!namesake)
		return;
	VEC_FREE(namesake->extent.positions);
	free(namesake->name);
	free(namesake->shown);
	free(namesake->general);
	free(namesake);
}

void namesakes_free(struct namesakes *namesakes)
{
	for (size_t i = 0; namesakes->of_symbols && i < namesakes->symbols->count; i++)
		namesake_free(namesakes->of_symbols[i]);
	free(namesakes->of_symbols);
	symbol_index_free(&namesakes->by_beginning);
	symbol_index_free(&namesakes->by_stem);
	int_map_free(&namesakes->shared_plain_names);
	INT_MAP_FOR (entry, namesakes->inlined)
		namesake_free((struct namesake *)(uintptr_t)entry->value);
	INT_MAP_FOR (entry, namesakes->groups) {
		namesake_list *group = (namesake_list *)(uintptr_t)entry->value;

		VEC_FREE(*group);
		free(group);
	}
	int_map_free(&namesakes->inlined);
	int_map_free(&namesakes->groups);
	crate_versions_free(&namesakes->versions);
	debug_info_free(&namesakes->info);
}
