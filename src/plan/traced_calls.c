#include "plan/traced_calls.h"

#include <string.h>

#include "plan/function_hooks.h"

enum announcement { NO_ANNOUNCEMENT, OF_MCOUNT, OF_ENTRY, OF_EXIT };

static const char *const announcers[] = {
	"mcount", "_mcount", "__fentry__", "__cyg_profile_func_enter", "__cyg_profile_func_exit",
	NULL};
static const enum announcement announcements[] = {OF_MCOUNT, OF_MCOUNT, OF_MCOUNT, OF_ENTRY,
						  OF_EXIT};

bool is_instrumented(const struct elf_file *file)
{
	return elf_imports_any(file, announcers);
}

/* A callee id is the function's offset in its file, plus that file's first. */
static bool take_ids(struct hook_table *table, struct hooked_file *file, struct messages *messages)
{
	uint64_t count = elf_code_end(file->binary->file) - elf_lowest_address(file->binary->file);

	if (count >= NO_CALLEE - table->ids_used) {
		report_gap(messages, (struct gap_place){.path = file->binary->path},
			   "the calls of %s are not recorded: the limit is 4 GB of code",
			   file->binary->path);
		return false;
	}
	file->first_id = (uint32_t)table->ids_used + 1;
	table->ids_used += count;
	return true;
}

/* One that -f has named is in the recording already, as a span. */
static void drop_timed(const struct hooked_file *file, address_list *starts)
{
	size_t kept = 0;

	VEC_FOR (start, *starts) {
		uint32_t group = function_group(file, ACTION_TIME, *start);

		if (group == NO_GROUP || !has_own_id(&file->groups.items[group]))
			starts->items[kept++] = *start;
	}
	starts->count = kept;
}

static void trace_functions(struct hooked_file *file, address_list *starts)
{
	uint64_t lowest = elf_lowest_address(file->binary->file);

	drop_timed(file, starts);
	hook_functions(file, ACTION_TRACE, starts);
	VEC_FOR (start, *starts)
		change_group(file, function_group(file, ACTION_TRACE, *start))->id =
			file->first_id + (uint32_t)(*start - lowest);
}

static enum announcement announcement_at(struct hooked_file *file, uint64_t target,
					 struct int_map *known)
{
	if (is_own_code(&file->map.sections, target))
		return NO_ANNOUNCEMENT;
	if (!int_map_get(known, target)) {
		const char *name = reference_at(&file->references, target).name ?: "";
		size_t i = 0;

		while (announcers[i] && strcmp(announcers[i], name) != 0)
			i++;
		*int_map_place(known, target) = 1 + (announcers[i] ? announcements[i] : 0);
	}
	return int_map_get(known, target) - 1;
}

/* They tell of inlined calls too, so the hooks are at these calls, and read their argument. */
static void hook_announcement(struct hooked_file *file, uint64_t function, uint64_t address,
			      bool is_entry)
{
	if (file->groups.count == 0 || VEC_LAST(file->groups)->kind != GROUP_ANNOUNCER ||
	    VEC_LAST(file->groups)->function != function)
		add_group(file, (struct hook_group){function, .kind = GROUP_ANNOUNCER,
						    .action = ACTION_TRACE_ARGUMENT});
	add_action(file, (struct hook_action){address, (uint32_t)file->groups.count - 1,
					      .is_entry = is_entry});
}

void trace_instrumented(struct hook_table *table, struct hooked_file *file,
			struct messages *messages)
{
	struct int_map known CLEANUP_IN_PLACE(int_map_free) = {0};
	address_list starts = {0};

	if (!take_ids(table, file, messages))
		return;

	const struct branch_targets *branch_targets = file_branch_targets(file, true);

	VEC_FOR (edge, file->edges) {
		uint64_t from = branch_targets->start + edge->from;
		enum announcement kind =
			edge->is_computed
				? NO_ANNOUNCEMENT
				: announcement_at(file, branch_targets->start + (uint64_t)edge->to,
						  &known);
		const struct code_region *region = kind ? region_at(branch_targets, from) : NULL;

		if (!region || !is_own_code(&file->map.sections, from))
			continue;
		if (kind == OF_MCOUNT)
			*VEC_PUSH(starts) = region->part.start;
		else
			hook_announcement(file, region->part.start, from, kind == OF_ENTRY);
	}
	trace_functions(file, &starts);
	VEC_FREE(starts);
}

static bool is_called(struct code_map *map, const struct symbol *symbol)
{
	return (symbol == map->symbols->items || symbol[-1].start != symbol->start) &&
	       !symbol->is_indirect && !is_cold_part(symbol->raw) &&
	       symbol->start != map->file->header.e_entry &&
	       is_own_code(&map->sections, symbol->start) && !is_boilerplate(symbol) &&
	       (symbol->has_size || function_starting_at(map, symbol->start).end > symbol->start);
}

void trace_all_functions(struct hook_table *table, struct hooked_file *file,
			 struct messages *messages)
{
	address_list starts = {0};

	if (!take_ids(table, file, messages))
		return;
	VEC_FOR (symbol, *file_symbols(file))
		if (is_called(file_map(file), symbol))
			*VEC_PUSH(starts) = symbol->start;
	if (is_stripped(file))
		find_unnamed_functions(file, &starts);
	trace_functions(file, &starts);
	VEC_FREE(starts);
}
