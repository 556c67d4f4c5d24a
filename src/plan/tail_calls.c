/*
 * Return addresses are left alone, so the end of such a call needs a hook in one of two places.
 *
 * - In its caller, behind the call. That costs nobody else anything. The files tell of most
 * callers, and an engine reports the others at their first call, which is then cut short.
 * - At the exits of its callee, if that is imported by name. That is exact from the first call, but
 *   all other calls of the callee pay for it. So it is for runs that hook every function, and for a
 *   launched function that is called through a pointer.
 */
#include "plan/tail_calls.h"

#include <string.h>

#include "base/text.h"
#include "plan/function_hooks.h"

enum { LONGEST_CHAIN = 4 };

static const enum action actions[] = {ACTION_TIME, ACTION_TRACE};

static bool is_traced(const struct hook_group *group)
{
	return group->action == ACTION_TRACE;
}

/* A new string. */
static char *listed_name(bool for_tracing, const char *symbol)
{
	return format_string("%c%.*s", '0' + for_tracing, (int)strcspn(symbol, "@"), symbol);
}

/* The name by which a stub of the PLT or a slot of the GOT finds its function, or NULL. */
static const char *import_at(struct hooked_file *file, uint64_t address)
{
	if (!address || is_own_code(&file->map.sections, address))
		return NULL;

	struct reference reference = reference_at(&file->references, address);

	return reference.name ?: function_of_slot(&file->references, reference.address);
}

static bool is_address_taken(struct hooked_file *file, const struct hook_group *group)
{
	const struct code_region *region =
		region_at(file_branch_targets(file, false), group->function);

	return region && region->is_address_taken;
}

static bool leaves_unseen(const struct hooked_file *file, const struct hook_action *action)
{
	const struct hook_group *group = &file->groups.items[action->group];

	if (action->exit == EXIT_TAIL_CALL && !action->is_by_name)
		return file->groups
			.items[function_group(file, group->action, callee_of(file, action))]
			.may_leave_unseen;
	return action->exit == EXIT_UNKNOWN_CALLEE ||
	       (action->exit == EXIT_COMPUTED && (is_traced(group) || !file->is_all_timed));
}

static void find_unseen_exits(struct hook_table *table, struct hooked_file *file)
{
	bool has_found = true;

	VEC_FOR (group, file->groups)
		group->may_leave_unseen = false;
	while (TAKE_LEAVING(has_found, false)) {
		VEC_FOR (action, file->actions) {
			struct hook_group *group = &file->groups.items[action->group];

			if (action->exit == EXIT_NONE || action->exit == EXIT_RETURN ||
			    group->may_leave_unseen)
				continue;
			table->may_learn |=
				!is_traced(group) && (action->exit == EXIT_COMPUTED ||
						      action->exit == EXIT_UNKNOWN_CALLEE);
			has_found |= group->may_leave_unseen = leaves_unseen(file, action);
		}
	}
}

static bool is_sought(const struct hook_group *group)
{
	return (group->kind == GROUP_FUNCTION || is_inside_function(group)) &&
	       group->may_leave_unseen && has_own_id(group);
}

static bool needs_imports(struct hooked_file *file, bool is_launched)
{
	VEC_FOR (group, file->groups)
		if (is_sought(group) ? is_traced(group) || file->is_all_timed ||
					       (is_launched && is_address_taken(file, group))
				     : file->followed_imports && group->may_leave_unseen &&
					       !file_has_own_hooks(file))
			return true;
	return false;
}

/* Lists the imports that the file jumps to, and follows those that have hooks by now. */
static void list_imports(struct hook_table *table, struct hooked_file *file)
{
	struct int_map numbers CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (action, file->actions) {
		if (action->exit != EXIT_UNKNOWN_CALLEE)
			continue;

		bool for_tracing = is_traced(&file->groups.items[action->group]);
		uint64_t *number =
			int_map_place(&numbers, 2 * (uint64_t)action->detail + for_tracing);
		const char *symbol = *number ? NULL : import_at(file, callee_of(file, action));
		char *name CLEANUP(free) = symbol ? listed_name(for_tracing, symbol) : NULL;

		*number = *number ?: name ? name_table_add(&table->imports, name) + 1 : NO_NAME;
		if (!int_map_get(&table->hooked_imports, *number - 1))
			continue;
		change_group(file, action->group);
		action->exit = EXIT_TAIL_CALL;
		action->is_by_name = true;
	}
}

struct name_search {
	const struct name_table *names;
	size_t first;
	bool wants_definitions;
	VEC(struct found_name {
		uint32_t number;
		GElf_Sym symbol;
	}) found;
};

static bool note_name(void *context, const char *symbol_name, const GElf_Sym *symbol)
{
	struct name_search *search = context;
	int type = GELF_ST_TYPE(symbol->st_info);
	char name[256];

	if ((search->wants_definitions &&
	     (symbol->st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_GNU_IFUNC))) ||
	    (GELF_ST_BIND(symbol->st_info) == STB_LOCAL && type != STT_GNU_IFUNC))
		return true;
	*stpncpy(name + 1, symbol_name, sizeof(name) - 2) = '\0';
	name[1 + strcspn(name + 1, "@")] = '\0';
	for (*name = '0'; *name <= '1'; ++*name) {
		uint32_t number = name_table_find(search->names, name);

		if (number != NO_NAME && number >= search->first)
			*VEC_ADD(search->found) = (struct found_name){number, *symbol};
	}
	return true;
}

/* Among the names from `*followed` on, which it advances. */
static struct name_search find_names(struct hooked_file *file, const struct name_table *names,
				     size_t *followed, bool wants_definitions)
{
	struct name_search search = {names, TAKE_LEAVING(*followed, names->texts.count),
				     .wants_definitions = wants_definitions};

	if (search.first < names->texts.count && file->binary->is_native &&
	    !is_our_agent(file->binary->path))
		elf_each_symbol(file->binary->file, note_name, &search);
	return search;
}

static bool hook_import(struct hooked_file *file, enum action action, const GElf_Sym *symbol)
{
	address_list starts = {0};

	if (GELF_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC)
		*VEC_ADD(starts) = symbol->st_value;
	else if (find_indirect_versions(file_map(file), symbol->st_value, &starts))
		starts.count = 0;
	hook_functions(file, action, &starts);

	bool is_whole = starts.count > 0;

	VEC_FOR (start, starts) {
		uint32_t number = function_group(file, action, *start);

		is_whole &= !file->groups.items[number].obstacle;
		if (!file->groups.items[number].is_tail_callee)
			change_group(file, number)->is_tail_callee = true;
	}
	VEC_FREE(starts);
	return is_whole;
}

/* Returns whether the file has any that are new. */
static bool hook_imports(struct hook_table *table, struct hooked_file *file)
{
	struct name_search search =
		find_names(file, &table->imports, &file->followed_imports, true);
	bool has_any = search.found.count > 0;

	VEC_FOR (found, search.found) {
		const char *name = name_text(&table->imports, found->number);

		if (!goes_to_vdso(name + 1) &&
		    hook_import(file, actions[*name - '0'], &found->symbol))
			*int_map_place(&table->hooked_imports, found->number) = true;
	}
	VEC_FREE(search.found);
	hook_tail_callees(file);
	return has_any;
}

static void follow_imports(struct hook_table *table, bool is_launched)
{
	for (bool has_new = true; TAKE_LEAVING(has_new, false);) {
		VEC_FOR (file, table->files) {
			if (!(*file)->has_changed)
				continue;
			find_unseen_exits(table, *file);
			if (table->may_hook_imports && needs_imports(*file, is_launched))
				list_imports(table, *file);
		}
		VEC_FOR (file, table->files)
			has_new |= hook_imports(table, *file);
	}
}

static void add_caller(struct hooked_file *file, enum action action, uint64_t call, uint64_t next)
{
	if (TAKE_LEAVING(*int_map_place(&file->callers, 2 * next + (action == ACTION_TRACE)), true))
		return;

	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	const struct code_region *region = region_at(&file->branch_targets, call);

	/* A call that does not return may be the last of its function. */
	if (!region || next >= region->part.end ||
	    code_map_decode(&file->map, region->part, &listing) || !listing_find(&listing, call) ||
	    check_unhashed(&file->map, region->part) || elf_has_go_code(file->binary->file))
		return;

	uint32_t group = add_group(
		file, (struct hook_group){.id = action == ACTION_TRACE ? NO_CALLEE : NO_SPAN,
					  .kind = GROUP_CALLER,
					  .action = (uint8_t)action,
					  .is_tail_callee = true});

	for (int i = 0; i < 2; i++) {
		const struct instruction *at = listing_find(&listing, call) + i;
		struct instruction_details details = inspect_instruction(
			file->map.file->header.e_machine, listing_bytes(&listing, at->address), at);

		file->groups.items[group].is_unprobeable |= !details.is_probeable;
		add_action(file, (struct hook_action){at->address, group, .exit = EXIT_IN_CALLER,
						      .is_stepped = details.is_stepped});
	}
}

void hook_caller(struct hooked_file *file, enum action action, uint64_t return_address)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	struct code_map *map = file_map(file);
	const struct code_region *region = region_at(&file->branch_targets, return_address - 1);

	if (region)
		code_map_decode(map, region->part, &listing);
	VEC_FOR (call, listing.code)
		if (call->flow == FLOW_CALL && call->address + call->length == return_address)
			add_caller(file, action, call->address, return_address);
}

struct caller_search {
	struct hook_table *table;
	struct hooked_file *file;
	enum action action;
	/* The functions whose callers are sought. */
	struct int_map callees;
	/* By a stub or a slot: 1 if it leads to none of them, and else 2. */
	struct int_map imports;
	bool wants_computed;
};

static bool leads_to_callee(struct caller_search *search, const struct code_edge *edge)
{
	struct hooked_file *file = search->file;
	uint64_t target = file->branch_targets.start + (uint64_t)edge->to;

	if (edge->is_computed)
		return search->wants_computed;
	if (is_own_code(&file->map.sections, target))
		return int_map_get(&search->callees, target);
	if (int_map_get(&search->callees, code_map_fixed_slot(&file->map, target)))
		return true;
	if (!int_map_get(&search->imports, target)) {
		const char *symbol = import_at(file, target);
		char *name CLEANUP(free) =
			symbol ? listed_name(search->action == ACTION_TRACE, symbol) : NULL;

		*int_map_place(&search->imports, target) =
			1 + (name && name_table_find(&search->table->exports, name) != NO_NAME);
	}
	return int_map_get(&search->imports, target) == 2;
}

/* A function that jumps to a callee lends it its own return address. */
static void find_jumpers(struct caller_search *search)
{
	const struct branch_targets *branch_targets = &search->file->branch_targets;

	for (size_t round = 0, known = SIZE_MAX;
	     round < LONGEST_CHAIN && known != search->callees.count; round++) {
		known = search->callees.count;
		VEC_FOR (edge, search->file->edges) {
			const struct code_region *jumper =
				!edge->is_call && leads_to_callee(search, edge)
					? region_at(branch_targets,
						    branch_targets->start + edge->from)
					: NULL;

			if (jumper && is_own_code(&search->file->map.sections, jumper->part.start))
				*int_map_place(&search->callees, jumper->part.start) = true;
		}
	}
}

static bool may_be_called_by_pointer(const struct caller_search *search)
{
	size_t count = 0;

	VEC_FOR (edge, search->file->edges)
		count += edge->is_computed;
	INT_MAP_FOR (callee, search->callees)
		if (count <= search->table->few_computed_calls &&
		    region_at(&search->file->branch_targets, callee->key) &&
		    region_at(&search->file->branch_targets, callee->key)->is_address_taken)
			return true;
	return false;
}

/* Where there are too many, they are left to be learned: few of them ever run. */
static void hook_known_callers(struct hook_table *table, struct hooked_file *file,
			       enum action action, bool has_imports)
{
	struct caller_search search = {table, file, .action = action};
	code_edges calls = {0};

	VEC_FOR (group, file->groups)
		if (group->action == action && is_sought(group) && group->version > file->version)
			*int_map_place(&search.callees, group->function) = true;
	if ((search.callees.count > 0 || has_imports) &&
	    search.callees.count <= table->spare_callers) {
		file_branch_targets(file, true);
		find_jumpers(&search);
		search.wants_computed = may_be_called_by_pointer(&search);
		VEC_FOR (edge, file->edges)
			if (edge->is_call && leads_to_callee(&search, edge))
				*VEC_PUSH(calls) = *edge;
	}
	if (calls.count <= table->spare_callers) {
		table->spare_callers -= calls.count;
		VEC_FOR (call, calls)
			add_caller(file, action, file->branch_targets.start + call->from,
				   file->branch_targets.start + call->from + call->length);
	}
	VEC_FREE(calls);
	int_map_free(&search.callees);
	int_map_free(&search.imports);
}

static void list_exports(struct hook_table *table, struct hooked_file *file)
{
	VEC_FOR (group, file->groups) {
		const symbol_table *symbols = is_sought(group) ? file_symbols(file) : NULL;
		const struct symbol *symbol =
			symbols ? symbol_table_find(symbols, group->function) : NULL;

		for (; symbol && symbol <= VEC_LAST(*symbols) && symbol->start == group->function;
		     symbol++) {
			char *name CLEANUP(free) = listed_name(is_traced(group), symbol->raw);

			if (!symbol->is_local && table->exports.texts.count < table->spare_callers)
				name_table_add(&table->exports, name);
		}
	}
}

void follow_tail_calls(struct hook_table *table, bool is_launched)
{
	follow_imports(table, is_launched);
	VEC_FOR (file, table->files) {
		if (!(*file)->has_changed)
			continue;
		find_unseen_exits(table, *file);
		list_exports(table, *file);
	}
	VEC_FOR (file, table->files) {
		struct name_search search =
			find_names(*file, &table->exports, &(*file)->followed_exports, false);
		bool has_imports[2] = {0};

		VEC_FOR (found, search.found)
			has_imports[*name_text(&table->exports, found->number) - '0'] = true;
		VEC_FREE(search.found);
		for (size_t i = 0; i < COUNT_OF(actions); i++)
			if ((*file)->has_changed || has_imports[i])
				hook_known_callers(table, *file, actions[i], has_imports[i]);
	}
}
