#include "plan/function_hooks.h"

#include <string.h>
#include <sys/param.h>

#include "core/machine.h"

enum { FUNCTIONS_IN_A_PIECE = 256 };

struct piece {
	struct hooked_file *file;
	size_t first_group;
	VEC(struct hook_action) actions;
	VEC(struct function_step) jumps;
};

struct hook_action action_of_point(struct hooked_file *file, uint32_t group,
				   const struct function_point *point)
{
	file->groups.items[group].is_unprobeable |= !point->is_probeable;
	file->groups.items[group].jumps_away |=
		point->step.exit == EXIT_UNKNOWN_CALLEE || point->step.exit == EXIT_COMPUTED;
	return (struct hook_action){
		point->address,
		group,
		point->callee ? (uint32_t)(point->callee - file->branch_targets.start) + 1 : 0,
		.condition = (uint8_t)point->step.condition,
		.exit = point->step.exit,
		.is_entry = point->step.is_entry,
		.lands_on_entry = point->step.lands_on_entry,
		.is_stepped = point->is_stepped,
	};
}

static void add_point(struct piece *piece, uint32_t group, const struct function_point *point)
{
	struct hook_action *action = VEC_PUSH(piece->actions);

	*action = action_of_point(piece->file, group, point);
	if (action->exit != EXIT_COMPUTED)
		return;
	action->detail = (uint32_t)piece->jumps.count;
	*VEC_PUSH(piece->jumps) = point->step;
}

/* As clang's destructor of an abstract class. No call of it can end, and no patch could move it. */
static bool is_only_trap(struct code_map *map, const function_points *points)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	uint64_t entry = points->count == 1 ? points->items->address : 0;

	return entry && !IS_ARM64 &&
	       code_map_read(map, (struct code_part){entry, entry + 2}, &listing) &&
	       memcmp(listing.bytes.items, "\x0f\x0b", 2) == 0;
}

static void find_points(void *pieces, struct code_map *map, size_t index)
{
	struct piece *piece = (struct piece *)pieces + index;
	struct hooked_file *file = piece->file;
	size_t end = MIN(piece->first_group + FUNCTIONS_IN_A_PIECE, file->groups.count);
	function_points points = {0};

	for (uint32_t number = (uint32_t)piece->first_group; number < end; number++) {
		struct hook_group *group = &file->groups.items[number];

		points.count = 0;
		group->obstacle = find_function_points(map, group->function, &points);
		if (is_only_trap(map, &points))
			continue;
		/* The entry is the last of them, and comes first in the code. */
		for (size_t i = 0; i < points.count; i++)
			add_point(piece, number, i ? &points.items[i - 1] : VEC_LAST(points));
	}
	VEC_FREE(points);
}

void hook_functions(struct hooked_file *file, enum action action, const address_list *starts)
{
	size_t first = file->groups.count;

	VEC_FOR (start, *starts) {
		uint64_t *known =
			int_map_place(&file->functions, 2 * *start + (action == ACTION_TRACE));

		if (!*known)
			*known =
				1 + add_group(file, (struct hook_group){*start,
									.id = action == ACTION_TRACE
										      ? NO_CALLEE
										      : NO_SPAN,
									.kind = GROUP_FUNCTION,
									.action = (uint8_t)action});
	}

	size_t count = howmany(file->groups.count - first, FUNCTIONS_IN_A_PIECE);
	struct piece *pieces CLEANUP(free) = allocate(count + 1, sizeof(*pieces));

	for (size_t i = 0; i < count; i++)
		pieces[i] = (struct piece){file, .first_group = first + i * FUNCTIONS_IN_A_PIECE};
	if (count > 0)
		code_map_spread(file_map(file), count, find_points, pieces);
	for (struct piece *piece = pieces; piece < pieces + count; piece++) {
		VEC_FOR (found, piece->actions) {
			found->detail += found->exit == EXIT_COMPUTED ? file->jumps.count : 0;
			add_action(file, *found);
		}
		VEC_FOR (jump, piece->jumps)
			*VEC_PUSH(file->jumps) = *jump;
		VEC_FREE(piece->actions);
		VEC_FREE(piece->jumps);
	}
}

static bool is_direct_tail_call(const struct hook_action *action, size_t first_group,
				size_t end_group)
{
	return action->exit == EXIT_TAIL_CALL && !action->is_by_name &&
	       action->group >= first_group && action->group < end_group;
}

/* The kernel engine could not watch one that it cannot probe, nor tell that it does not. */
static void link_to_callee(struct hooked_file *file, struct hook_action *action)
{
	uint32_t callee = function_group(file, file->groups.items[action->group].action,
					 callee_of(file, action));
	struct hook_group *group = &file->groups.items[callee];

	if (group->is_unprobeable && group->action == ACTION_TIME && !has_own_id(group))
		group->obstacle = group->obstacle ?: "not every engine can watch it";
	if (group->obstacle) {
		action->exit = EXIT_UNKNOWN_CALLEE;
		action->detail = 0;
	} else if (!group->is_tail_callee)
		change_group(file, callee)->is_tail_callee = true;
}

void hook_tail_callees(struct hooked_file *file)
{
	while (file->followed_groups < file->groups.count) {
		size_t end = file->groups.count;
		size_t first = TAKE_LEAVING(file->followed_groups, end);
		address_list callees[2] = {0};

		VEC_FOR (action, file->actions)
			if (is_direct_tail_call(action, first, end))
				*VEC_PUSH(callees[file->groups.items[action->group].action ==
						  ACTION_TRACE]) = callee_of(file, action);
		hook_functions(file, ACTION_TIME, &callees[false]);
		hook_functions(file, ACTION_TRACE, &callees[true]);
		VEC_FREE(callees[false]);
		VEC_FREE(callees[true]);
		VEC_FOR (action, file->actions)
			if (is_direct_tail_call(action, first, end))
				link_to_callee(file, action);
	}
}

void hook_pointer_callees(struct hooked_file *file)
{
	VEC_FOR (region, file_branch_targets(file, false)->regions) {
		uint32_t group = function_group(file, ACTION_TIME, region->part.start);

		if (region->is_address_taken && group != NO_GROUP)
			change_group(file, group)->is_tail_callee = true;
	}
}

void follow_tail_call_chains(const struct hooked_file *file, group_numbers *groups,
			     enum chain_direction direction)
{
	struct int_map reached CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (group, *groups)
		*int_map_place(&reached, *group) = true;
	for (size_t known = 0; TAKE_LEAVING(known, groups->count) < groups->count;) {
		VEC_FOR (action, file->actions) {
			if (!is_direct_tail_call(action, 0, SIZE_MAX))
				continue;

			uint32_t ends[] = {action->group,
					   function_group(file,
							  file->groups.items[action->group].action,
							  callee_of(file, action))};

			if (int_map_get(&reached, ends[direction]) &&
			    !TAKE_LEAVING(*int_map_place(&reached, ends[!direction]), true))
				*VEC_ADD(*groups) = ends[!direction];
		}
	}
}

bool may_be_function(struct hooked_file *file, uint64_t start)
{
	struct code_map *map = file_map(file);

	return function_starting_at(map, start).end > start && is_own_code(&map->sections, start) &&
	       start != map->file->header.e_entry && code_map_frame_at(map, start) != SHAPE_BUILT;
}

/* Code that is only jumped to may be a cold part of another function. */
void find_unnamed_functions(struct hooked_file *file, address_list *starts)
{
	const struct branch_targets *branch_targets = file_branch_targets(file, true);
	struct int_map called CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (edge, file->edges) {
		uint64_t target = branch_targets->start + (uint64_t)edge->to;

		if (edge->is_call)
			*int_map_place(&called, code_map_fixed_slot(&file->map, target) ?: target) =
				true;
	}
	VEC_FOR (region, branch_targets->regions) {
		const struct symbol *symbol =
			symbol_table_find(file->map.symbols, region->part.start);

		if ((!symbol || !(symbol->has_size || symbol->start == region->part.start)) &&
		    (region->is_address_taken || int_map_get(&called, region->part.start)) &&
		    may_be_function(file, region->part.start))
			*VEC_PUSH(*starts) = region->part.start;
	}
}

bool is_stripped(struct hooked_file *file)
{
	GElf_Shdr header;

	if (elf_next_section_named(file->binary->file, NULL, ".symtab", &header))
		return false;
	VEC_FOR (symbol, *file_symbols(file))
		if (symbol->is_local)
			return false;
	return true;
}
