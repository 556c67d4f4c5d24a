#include "plan/memory_watch.h"

#include "code/system_calls.h"
#include "core/page_trust.h"

static bool follows_pointers(const struct site_values *values)
{
	for (size_t i = 0; i < COUNT_OF(values->specs); i++)
		if (values->specs[i].form >= VALUE_C_STRING && !values->specs[i].is_declared)
			return true;
	for (const struct value_step *step = values->steps;
	     step < values->steps + values->step_count; step++)
		if (step->kind == STEP_LOAD && !step->is_mapped &&
		    !(step[-1].kind == STEP_REGISTER && step[-1].detail == STACK_POINTER))
			return true;
	return false;
}

bool may_follow_pointers(const struct span_set *spans)
{
	VEC_FOR (file, spans->hooks.files)
		VEC_FOR (values, (*file)->values)
			if (follows_pointers(*values))
				return true;
	return spans->spans.count == 0 && spans->request->query &&
	       query_may_read_memory(spans->request->query);
}

static void watch_place(struct hooked_file *file, const struct system_call_place *place)
{
	uint32_t group = add_group(file, (struct hook_group){.obstacle = place->obstacle,
							     .id = NO_SPAN,
							     .symbol = NO_SPAN,
							     .kind = GROUP_SYSTEM_CALL,
							     .action = ACTION_WATCH_MEMORY});
	bool is_any = place->number == ANY_SYSTEM_CALL;
	struct hook_action before = {.group = group, is_any ? WATCH_ANY_CALL : WATCH_BEFORE};
	struct hook_action behind = {.detail = place->number == SYS_mmap ? WATCH_BEHIND_MMAP
									 : WATCH_BEHIND};

	add_system_call_actions(file, place, before, is_any ? NULL : &behind);
}

static bool is_or_holds_libc(const struct binary *binary)
{
	char *interpreter CLEANUP(free) = elf_interpreter(binary->file);

	return is_c_library(binary->path) || (!interpreter && elf_is_executable(binary->file));
}

void watch_memory_calls(struct hook_table *table)
{
	VEC_FOR (entry, table->files) {
		struct hooked_file *file = *entry;

		if (!table->watches_memory || TAKE_LEAVING(file->is_watched, true) ||
		    !file->binary->is_native || is_our_agent(file->binary->path))
			continue;
		VEC_FOR (place, *file_system_calls(file))
			if (place->way == BY_INSTRUCTION && (place->number == ANY_SYSTEM_CALL ||
							     may_take_memory_away(place->number)))
				watch_place(file, place);
		file->is_watched_libc = has_memory_watch(file) && is_or_holds_libc(file->binary);
	}
}

bool has_memory_watch(const struct hooked_file *file)
{
	VEC_FOR (group, file->groups)
		if (group->action == ACTION_WATCH_MEMORY)
			return true;
	return false;
}
