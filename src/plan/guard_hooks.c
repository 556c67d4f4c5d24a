#include "plan/guard_hooks.h"

#include "code/system_calls.h"

void hook_system_calls(struct hooked_file *file, bool wants_execs)
{
	const struct binary *binary = file->binary;
	system_calls calls = {0};

	if (TAKE_LEAVING(file->is_searched_for_calls, true) ||
	    !has_system_calls(binary->file, binary->path))
		return;
	file->has_guards = true;
	file_map(file);
	find_system_calls(&file->branch_targets, binary->path, &calls);
	VEC_FOR (call, calls) {
		if (call->kind == CALL_IS_EXEC && !wants_execs)
			continue;

		bool may_vfork = call->kind == CALL_MAY_VFORK;
		uint32_t group = add_group(
			file,
			(struct hook_group){
				.obstacle = call->previous ? NULL : "a jump leads straight to it",
				.id = NO_SPAN,
				.kind = GROUP_GUARD,
				.action = ACTION_GUARD,
				.is_optional = call->kind != CALL_MAY_RESTRICT});

		add_action(file, (struct hook_action){call->previous, group,
						      .detail = may_vfork ? GUARD_BEFORE_CLONE
									  : GUARD_BEFORE_CALL});
		if (may_vfork)
			add_action(file, (struct hook_action){call->next, group,
							      .detail = GUARD_AFTER_CLONE});
	}
	VEC_FREE(calls);
}
