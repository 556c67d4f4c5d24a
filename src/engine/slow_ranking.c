#include "engine/slow_ranking.h"

#include <string.h>
#include <sys/param.h>

enum { MOST_OWN_FRAMES = 6 };

uint64_t slow_ranking_floor_ns(const struct slow_ranking *ranking)
{
	return ranking->calls.count >= ranking->limit && ranking->limit
		       ? VEC_LAST(ranking->calls)->report.duration_ns
		       : 0;
}

void slow_ranking_drop(struct slow_ranking *ranking, size_t index)
{
	call_report_free(&ranking->calls.items[index].report);
	unwound_stack_free(&ranking->calls.items[index].stack);
	free(ranking->calls.items[index].copy_memory);
	VEC_REMOVE(ranking->calls, index);
}

void slow_ranking_add(struct slow_ranking *ranking, struct call_report report,
		      struct stack_copy copy, void *copy_memory)
{
	size_t at = VEC_LOWER_BOUND(known, ranking->calls,
				    known->report.duration_ns >= report.duration_ns);

	unwinder_look_again(&ranking->unwinder, (pid_t)report.pid);
	report.is_stack_cut = true;
	*VEC_INSERT(ranking->calls, at) =
		(struct ranked_call){report, copy, .copy_memory = copy_memory};
	if (ranking->calls.count > ranking->limit)
		slow_ranking_drop(ranking, ranking->calls.count - 1);
}

/* The unwinder sees a process only now and then. The profiler has followed all that it mapped. */
static void unwind(struct slow_ranking *ranking, struct ranked_call *call)
{
	struct call_profiler *profiler = ranking->profiler;

	unwinder_unwind(&ranking->unwinder, (pid_t)call->report.pid, &call->copy,
			(int64_t)call->report.end_ns, &call->stack);
	call->report.is_stack_cut = call->stack.is_cut;
	if ((call->stack.is_cut || call->stack.is_doubtful) && profiler &&
	    profiler->unwind(profiler, &call->report, &call->copy,
			     call->stack.is_doubtful ? 0 : call->stack.frames.count))
		unwound_stack_free(&call->stack);
}

void slow_ranking_study(struct slow_ranking *ranking)
{
	VEC_FOR (call, ranking->calls) {
		if (call->copy_memory)
			unwind(ranking, call);
		free(TAKE(call->copy_memory));
		if (ranking->profiler && !TAKE_LEAVING(call->is_explained, true))
			ranking->profiler->explain(ranking->profiler, &call->report);
	}
}

/* A scope ends inside a function of our own macros, which tells the user nothing. */
static void drop_own_frames(string_list *stack)
{
	static const char *const marks[] = {
		"_.probe_end.", "probe_leave_",
		"/probe.h:", "rust_perf_probe::", "core::ops::function::FnOnce::call_once"};

	size_t own = 0;

	for (size_t at = 0; at + 1 < stack->count && at < MAX(own + 1, MOST_OWN_FRAMES); at++)
		for (size_t i = 0; i < COUNT_OF(marks); i++)
			if (strstr(stack->items[at], marks[i]) &&
			    (at == own ||
			     strstr(stack->items[at], "drop_in_place<rust_perf_probe::")))
				own = at + 1;
	for (; own > 0; own--) {
		free(stack->items[0]);
		VEC_REMOVE(*stack, 0);
	}
}

static void drop_all(struct slow_ranking *ranking)
{
	while (ranking->calls.count > 0)
		slow_ranking_drop(ranking, ranking->calls.count - 1);
}

void slow_ranking_take(struct slow_ranking *ranking, struct call_reports *slow)
{
	slow_ranking_study(ranking);
	VEC_FOR (call, ranking->calls) {
		unwound_stack_describe(&call->stack, &call->report.stack);
		drop_own_frames(&call->report.stack);
		*VEC_ADD(slow->list) = TAKE_LEAVING(call->report, (struct call_report){0});
	}
	drop_all(ranking);
}

void slow_ranking_free(struct slow_ranking *ranking)
{
	drop_all(ranking);
	VEC_FREE(ranking->calls);
	unwinder_free(&ranking->unwinder);
}
