/* Keeps an interval's slowest calls, and unwinds the stacks of only those that stay. */
#pragma once

#include "engine/engine.h"
#include "process/unwinder.h"

/* Set the first two and `unwinder.target`, and the rest to zero. */
struct slow_ranking {
	size_t limit;
	/* May be NULL. */
	struct call_profiler *profiler;
	struct unwinder unwinder;
	/* Slowest first. */
	VEC(struct ranked_call {
		struct call_report report;
		/* Until it is unwound. Most calls are outdone before that is worth the time. */
		struct stack_copy copy;
		void *copy_memory;
		struct unwound_stack stack;
		bool is_explained;
	}) calls;
};

/* A call must take longer than this to be kept; 0 while there is room. */
uint64_t slow_ranking_floor_ns(const struct slow_ranking *ranking);
/* Takes the report, and `copy_memory`, which `copy` points into and which may be NULL. */
void slow_ranking_add(struct slow_ranking *ranking, struct call_report report,
		      struct stack_copy copy, void *copy_memory);
void slow_ranking_drop(struct slow_ranking *ranking, size_t index);
/* Unwinds and explains the new calls, before a process's mappings change or its past is gone. */
void slow_ranking_study(struct slow_ranking *ranking);
/* Moves all calls to the end of `slow`, with their stacks named. */
void slow_ranking_take(struct slow_ranking *ranking, struct call_reports *slow);
void slow_ranking_free(struct slow_ranking *ranking);
