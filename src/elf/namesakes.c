/*
 * A symbol's name depends only on the other symbols, so that it is the same for those who read no
 * inlined calls. Only functions with one stem are ever compared.
 */
#include "elf/namesakes.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/portable.h"
#include "elf/code_origin.h"
#include "elf/demangle.h"
#include "elf/frame_text.h"
#include "elf/name_forms.h"
#include "elf/namesake.h"
#include "elf/rust_v0.h"

/* From the least that may tell two places apart to what always does. */
enum detail { BY_FILE, BY_LINE, BY_COLUMN, BY_PATH };

struct debug_info *namesakes_debug_info(struct namesakes *namesakes)
{
	if (!TAKE_LEAVING(namesakes->has_info, true))
		debug_info_open(&namesakes->info, namesakes->file, namesakes->path,
				namesakes->root_fd, namesakes->has_values);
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

static struct symbol_index *index_of(struct namesakes *namesakes, bool is_by_beginning)
{
	struct symbol_index *index =
		is_by_beginning ? &namesakes->by_beginning : &namesakes->by_stem;
	struct symbol *symbols = namesakes->symbols->items;

	if (!index->by_key.next) {
		index->by_key.next = allocate(namesakes->symbols->count + 1, sizeof(uint32_t));
		index->by_name.next = allocate(namesakes->symbols->count + 1, sizeof(uint32_t));
		for (size_t i = namesakes->symbols->count; i-- > 0;)
			chains_add(&index->by_key,
				   is_by_beginning ? symbol_beginning(symbols[i].raw)
						   : name_stem(symbol_name(&symbols[i])),
				   i);
	}
	return index;
}

void namesakes_find_symbols(struct namesakes *namesakes, const char *raw, uint64_t stem,
			    uint64_t name_hash, namesake_list *found)
{
	struct symbol_index *index = index_of(namesakes, raw);
	struct symbol *symbols = namesakes->symbols->items;
	uint64_t key = raw ? symbol_beginning(raw) : stem;
	namesake_list all CLEANUP_VEC = {0};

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

void namesake_place(struct namesakes *namesakes, struct namesake *namesake)
{
	if (TAKE_LEAVING(namesake->is_placed, true))
		return;
	if (namesake->symbol)
		extent_add_symbol(&namesake->extent, namesakes_debug_info(namesakes),
				  namesake->symbol->start, namesake->symbol->end);
	else
		extent_add_copy(&namesake->extent, namesake->unit, &namesake->entry);
}

bool has_rust_path(const char *linkage, const char *name)
{
	enum mangling mangling = linkage ? mangling_of(linkage) : NOT_MANGLED;

	return mangling == RUST_V0 || (mangling == RUST_LEGACY &&
				       (!strstr(linkage, "closure") ||
					!strstr(name, "::{{closure}}") || frame_is_foreign(name)));
}

bool is_known_by_path(struct namesakes *namesakes, const char *linkage, const char *name)
{
	return has_rust_path(linkage, name) &&
	       (name_is_standard(name) ||
		may_have_versions(&namesakes->versions, namesakes_debug_info(namesakes), name));
}

static uint64_t identity_by_v0(const struct namesake *namesake)
{
	struct v0_hashes hashes = v0_hashes_of(namesake->linkage);
	char *brief CLEANUP(free) = short_name(namesake->name);

	/* Generic arguments that only read alike still make instances of one function. */
	return strcmp(brief, namesake->name) == 0 ? hashes.of_disambiguators : hashes.of_crate;
}

/* The debug information of functions that were folded into one tells of only one of them. */
static bool has_alias(const symbol_table *symbols, const struct symbol *symbol)
{
	return (symbol > symbols->items && symbol[-1].start == symbol->start) ||
	       (symbol < VEC_LAST(*symbols) && symbol[1].start == symbol->start);
}

/* 0 if it has none. After LTO a file's folder may be unknown, so only its name counts. */
static uint64_t identity_by_own_file(struct namesakes *namesakes, struct namesake *namesake)
{
	const struct source_extent *extent = &namesake->extent;

	if (namesake->symbol && has_alias(namesakes->symbols, namesake->symbol))
		return 0;
	namesake_place(namesakes, namesake);

	char *path CLEANUP(free) =
		extent->file ? unit_whole_path(extent->unit, extent->file) : NULL;

	return path && !source_is_foreign(path) ? name_hash(path_basename(path)) : 0;
}

/*
 * A library and a binary of one name may each have a function of one path, and so may two blocks.
 * Legacy mangling makes those look like instances of one, so only the program's own source tells.
 * False if not all have such a path.
 */
static bool identify_by_paths(struct namesakes *namesakes, const namesake_list *group)
{
	bool are_instances = false;
	/* One crate's instance may have a declaration, and another's only line tables. */
	bool are_declared = true;

	VEC_FOR (at, *group)
		if (!has_rust_path((*at)->linkage, (*at)->name))
			return false;
	VEC_FOR (at, *group) {
		if (mangling_of((*at)->linkage) == RUST_V0) {
			(*at)->identity = identity_by_v0(*at);
		} else if (!are_instances) {
			(*at)->identity = identity_by_own_file(namesakes, *at);
			are_instances = !(*at)->identity;
			are_declared &= (*at)->extent.declaration != 0;
		}
	}
	VEC_FOR (at, *group) {
		if (are_instances)
			(*at)->identity = 0;
		else if (are_declared && mangling_of((*at)->linkage) == RUST_LEGACY)
			(*at)->identity = hash_mix((*at)->identity, (*at)->extent.declaration);
	}
	return true;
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
	namesake_place(namesakes, namesake);
	if (namesake->extent.file)
		return hash_mix(namesake->extent.file_hash, *VEC_LAST(namesake->extent.positions));
	return namesake->symbol ? identity_by_symbol(namesake->symbol, has_global_namesake) : 1;
}

static char *place_text(const struct namesake *namesake, enum detail detail)
{
	const char *file = namesake->extent.file;
	const struct symbol *symbol = namesake->symbol;

	if ((!file || detail == BY_PATH) && mangling_of(namesake->linkage ?: "") == RUST_V0)
		return format_string("@h%04" PRIx64, namesake->identity >> 48);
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

	if (identify_by_paths(namesakes, group))
		return NULL;
	VEC_FOR (at, *group)
		global = global ?: is_global(*at) ? *at : NULL;
	VEC_FOR (at, *group)
		(*at)->identity =
			identity_of(namesakes, global && is_global(*at) ? global : *at, global);
	return global;
}

/* All have one name and the same parameters. Symbols come first. A global one needs no place. */
static void settle_places(struct namesakes *namesakes, const namesake_list *group,
			  const char *parameters, bool is_name_taken)
{
	struct namesake *global =
		group->count > 1 || is_name_taken ? identify(namesakes, group) : NULL;
	struct int_map firsts CLEANUP_IN_PLACE(int_map_free) = {0};
	namesake_list functions CLEANUP_VEC = {0};
	enum detail detail = is_name_taken ? BY_LINE : BY_FILE;

	VEC_FOR (at, *group) {
		uint64_t *first = int_map_place(&firsts, (*at)->identity);

		if (!*first)
			*first = (uintptr_t)(*VEC_ADD(functions) = *at);
		else if (!(*at)->symbol)
			(*at)->twin = (struct namesake *)(uintptr_t)*first;
	}
	for (size_t i = 0; i < functions.count && (functions.count > 1 || is_name_taken); i++)
		namesake_place(namesakes, functions.items[i]);
	while (functions.count > 1 && detail < BY_PATH && !tells_apart(&functions, detail))
		detail++;
	VEC_FOR (at, *group) {
		struct namesake *first =
			(struct namesake *)(uintptr_t)int_map_get(&firsts, (*at)->identity) ?: *at;
		bool needs_place = (functions.count > 1 || is_name_taken) &&
				   !(global && global->identity == first->identity);
		char *where CLEANUP(free) = needs_place ? place_text(first, detail) : NULL;

		if (!(*at)->shown && !(*at)->twin)
			(*at)->shown = valid(
				format_string("%s%s%s", (*at)->name, parameters, where ?: ""));
	}
}

void namesakes_settle(struct namesakes *namesakes, const namesake_list *group)
{
	struct name_table parameter_lists CLEANUP_IN_PLACE(name_table_free) = {0};
	VEC(namesake_list) overloads CLEANUP_VEC = {0};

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
}

const char *namesake_with_version(struct namesakes *namesakes, struct namesake *function,
				  const char *name)
{
	if (!may_have_versions(&namesakes->versions, namesakes_debug_info(namesakes), name))
		return name;
	namesake_place(namesakes, function);

	char *path CLEANUP(free) = function->extent.file ? unit_whole_path(function->extent.unit,
									   function->extent.file)
							 : NULL;

	return path ? name_with_version(&namesakes->versions, name, path) : name;
}

const char *namesakes_of_symbol(struct namesakes *namesakes, struct symbol *symbol)
{
	if (is_known_by_path(namesakes, symbol->raw, symbol_name(symbol)))
		return namesake_with_version(namesakes, namesake_of(namesakes, symbol),
					     symbol_name(symbol));

	struct namesake *namesake = namesake_of(namesakes, symbol);

	if (!namesake->shown) {
		namesake_list group CLEANUP_VEC = {0};

		namesakes_find_symbols(namesakes, symbol->raw, 0, namesake->name_hash, &group);
		namesakes_settle(namesakes, &group);
	}
	return namesake->shown;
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
	namesake_list group CLEANUP_VEC = {0};
	struct int_map blocks CLEANUP_IN_PLACE(int_map_free) = {0};

	namesakes_find_symbols(namesakes, NULL, stem, 0, &group);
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

/* Most symbols are, and then nothing has to be kept for them. */
static bool is_alone(struct namesakes *namesakes, struct symbol *symbol)
{
	const struct symbol_chains *chains = &index_of(namesakes, true)->by_key;
	size_t number = (size_t)(symbol - namesakes->symbols->items);

	return !chains->next[number] &&
	       int_map_get(&chains->firsts, symbol_beginning(symbol->raw)) == number + 1 &&
	       !is_known_by_path(namesakes, symbol->raw, symbol_name(symbol));
}

char *namesakes_of_instances(struct namesakes *namesakes, struct symbol *symbol)
{
	const char *name = symbol_name(symbol);
	const char *shown =
		is_alone(namesakes, symbol) ? name : namesakes_of_symbol(namesakes, symbol);
	size_t length = strlen(name) - strlen(part_suffix(name));
	const char *where = shown == name ? "" : strchrnul(shown + length, '@');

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
	namesake_list group CLEANUP_VEC = {0};
	char *own CLEANUP(free) = namesakes_of_instances(namesakes, symbol);

	namesakes_find_symbols(namesakes, NULL, name_stem(symbol_name(symbol)), 0, &group);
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
