#include "plan/function_points.h"

#include "plan/function_hooks.h"

const char *hook_function_point(struct hooked_file *file, uint64_t start, uint32_t span,
				struct function_use use)
{
	function_points points CLEANUP_VEC = {0};
	const char *obstacle = find_function_points(file_map(file), start, &points);

	VEC_FOR (point, points)
		if (use.is_at_return && point->step.exit > EXIT_RETURN &&
		    point->step.exit != EXIT_LOOP)
			obstacle =
				"it may end by a jump to another function, so it has no return of its own";
	if (obstacle || span == NO_SPAN)
		return obstacle;

	uint32_t group = add_group(file, (struct hook_group){start, .id = span, .kind = GROUP_POINT,
							     .action = ACTION_PROBE});

	VEC_FOR (point, points) {
		bool is_loop = point->step.exit == EXIT_LOOP && !use.is_at_return;

		if (!is_loop &&
		    (use.is_at_return ? point->step.exit != EXIT_RETURN : !point->step.is_entry))
			continue;

		struct hook_action action = action_of_point(file, group, point);

		/* Only a patch can lead a loop past the entry's hook. */
		file->groups.items[group].is_unprobeable |= is_loop;
		action.role = is_loop && !action.is_entry ? NO_ROLE : use.role;
		action.is_entry &= !use.is_at_return;
		action.exit = is_loop || use.is_at_return ? action.exit : EXIT_NONE;
		if (!is_loop || action.lands_on_entry)
			add_action(file, action);
	}
	return NULL;
}
