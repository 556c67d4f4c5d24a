#include "plan/hook_table.h"

#include <malloc.h>
#include <unistd.h>

#include "process/proc.h"

/* That of a change which is not published yet. */
#define NEXT_VERSION UINT32_MAX

enum { MANY_SYMBOLS = 10000 };

static void forget_code(struct hooked_file *file)
{
	branch_targets_free(&file->branch_targets);
	references_free(&file->references);
	code_map_free(&file->map);
	VEC_FREE(file->edges);
	system_call_places_free(&file->system_call_places);
	file->has_system_call_places = false;
	file->branch_targets = (struct branch_targets){0};
	file->references = (struct references){0};
	file->map = (struct code_map){0};
	if (!TAKE_LEAVING(file->is_read, false))
		return;
	file->binary->idle_holders--;
	binary_end_reading(file->binary);
}

static void file_free(struct hooked_file *file)
{
	forget_code(file);
	VEC_FREE(file->groups);
	VEC_FREE(file->actions);
	VEC_FREE(file->jumps);
	VEC_FREE(file->allocators);
	VEC_FOR (values, file->values)
		free(*values);
	VEC_FREE(file->values);
	int_map_free(&file->value_numbers);
	VEC_FREE(file->new_copies);
	int_map_free(&file->places);
	int_map_free(&file->functions);
	int_map_free(&file->callers);
	binary_detach(file->binary);
	free(file);
}

void hook_table_free(struct hook_table *table)
{
	VEC_FOR (file, table->files)
		file_free(*file);
	VEC_FREE(table->files);
	name_table_free(&table->imports);
	name_table_free(&table->exports);
	int_map_free(&table->hooked_imports);
}

struct hooked_file *hook_table_find(const struct hook_table *table, const struct binary *binary)
{
	VEC_FOR (file, table->files)
		if ((*file)->binary == binary)
			return *file;
	return NULL;
}

void hook_table_follow_cache(struct hook_table *table, const binary_list *cache)
{
	for (size_t i = table->files.count; i-- > 0;) {
		if (table->files.items[i]->binary->is_retired) {
			file_free(table->files.items[i]);
			VEC_REMOVE(table->files, i);
		}
	}
	VEC_FOR (binary, *cache) {
		if (!(*binary)->file || hook_table_find(table, *binary))
			continue;
		*VEC_ADD(table->files) = NEW(struct hooked_file);
		(*VEC_LAST(table->files))->binary = binary_attach(*binary);
	}
}

uint32_t add_group(struct hooked_file *file, struct hook_group group)
{
	*VEC_PUSH(file->groups) = group;
	change_group(file, (uint32_t)file->groups.count - 1);
	return (uint32_t)file->groups.count - 1;
}

struct hook_group *change_group(struct hooked_file *file, uint32_t number)
{
	file->has_changed = true;
	file->groups.items[number].version = NEXT_VERSION;
	return &file->groups.items[number];
}

void add_action(struct hooked_file *file, struct hook_action action)
{
	*VEC_PUSH(file->actions) = action;
}

void add_system_call_actions(struct hooked_file *file, const struct system_call_place *place,
			     struct hook_action before, const struct hook_action *behind)
{
	before.is_entry = true;
	VEC_FOR (approach, place->approaches) {
		before.address = approach->address;
		before.edge = place->way == BY_CANCELLABLE_CALL ? EDGE_BEFORE
			      : approach->is_jump		? EDGE_TAKEN
								: EDGE_PASSED;
		add_action(file, before);
	}
	if (place->next && behind)
		add_action(file, (struct hook_action){place->next, before.group, behind->detail,
						      behind->values, .exit = EXIT_RETURN});
}

static int compare_actions(const void *left, const void *right)
{
	const struct hook_action *a = left;
	const struct hook_action *b = right;

	return COMPARE(a->address, b->address) ?: COMPARE(a->group, b->group);
}

/* Most are in order already, so only the others are sorted, and then merged with them. */
static void sort_actions(struct hooked_file *file)
{
	struct hook_action *actions = file->actions.items;
	VEC(struct hook_action) strays = {0};
	size_t kept = 0;

	VEC_FOR (action, file->actions) {
		if (kept == 0 || compare_actions(&actions[kept - 1], action) <= 0) {
			actions[kept++] = *action;
			continue;
		}
		*VEC_PUSH(strays) = actions[--kept];
		*VEC_PUSH(strays) = *action;
	}
	VEC_SORT(strays, compare_actions);
	while (strays.count > 0) {
		size_t place = kept + strays.count - 1;

		actions[place] =
			kept > 0 && compare_actions(&actions[kept - 1], VEC_LAST(strays)) > 0
				? actions[--kept]
				: strays.items[--strays.count];
	}
	VEC_FREE(strays);
}

bool hook_table_publish(struct hook_table *table)
{
	uint32_t version = table->version + 1;

	VEC_FOR (entry, table->files) {
		struct hooked_file *file = *entry;

		if (!TAKE_LEAVING(file->has_changed, false))
			continue;
		table->version = file->version = version;
		VEC_FOR (group, file->groups)
			if (group->version == NEXT_VERSION)
				group->version = version;
		sort_actions(file);
	}
	return table->version == version;
}

uint32_t function_group(const struct hooked_file *file, enum action action, uint64_t start)
{
	return (uint32_t)int_map_get(&file->functions, 2 * start + (action == ACTION_TRACE)) - 1;
}

uint64_t callee_of(const struct hooked_file *file, const struct hook_action *action)
{
	return action->detail ? file->branch_targets.start + (uint64_t)(int32_t)action->detail - 1
			      : 0;
}

bool file_has_own_hooks(const struct hooked_file *file)
{
	for (size_t i = 0; file && i < file->groups.count; i++)
		if (!file->groups.items[i].obstacle && has_own_id(&file->groups.items[i]))
			return true;
	return false;
}

symbol_table *file_symbols(struct hooked_file *file)
{
	static symbol_table none;
	struct binary *binary = file->binary;

	if (!file->is_read) {
		int root_fd CLEANUP(close) = binary->pid ? proc_open_root(binary->pid) : -1;

		file->is_read = binary_begin_reading(binary, binary->file->fd, root_fd);
		binary->idle_holders += file->is_read;
	}
	return file->is_read ? binary_symbols(binary) : &none;
}

struct code_map *file_map(struct hooked_file *file)
{
	if (!file->map.file) {
		code_map_open(&file->map, file->binary->file, file_symbols(file));
		branch_targets_begin(&file->branch_targets, &file->map);
		file->references.map = &file->map;
	}
	return &file->map;
}

struct references *file_references(struct hooked_file *file)
{
	file_map(file);
	return &file->references;
}

struct branch_targets *file_branch_targets(struct hooked_file *file, bool wants_edges)
{
	file_map(file);
	branch_targets_find(&file->branch_targets,
			    wants_edges && !file->edges.items ? &file->edges : NULL);
	return &file->branch_targets;
}

struct debug_info *file_debug_info(struct hooked_file *file, bool has_values)
{
	struct namesakes *namesakes = binary_namesakes(file->binary);

	namesakes->has_values |= has_values;
	return namesakes_debug_info(namesakes);
}

const system_call_places *file_system_calls(struct hooked_file *file)
{
	if (!TAKE_LEAVING(file->has_system_call_places, true)) {
		file_map(file);
		find_system_call_places(&file->branch_targets, &file->edges,
					&file->system_call_places);
	}
	return &file->system_call_places;
}

void file_forget_names(struct hooked_file *file)
{
	struct namesakes *namesakes = &file->binary->code.namesakes;
	bool is_large = file->binary->code.symbols.count > MANY_SYMBOLS;

	if (!file->is_read || !namesakes->file)
		return;
	namesakes_free(namesakes);
	*namesakes = (struct namesakes){0};
	/* The names were many small blocks, which the large ones to come cannot use again. */
	if (is_large)
		malloc_trim(0);
}

void file_rest(struct hooked_file *file)
{
	if (file->groups.count == 0)
		forget_code(file);
}
