/* Keeps an interval's slowest calls, and unwinds the stacks of only those that stay. */
#pragma once

#include "engine/engine.h"

/* Set the first three, and the rest to zero. */
struct slow_ranking {
	size_t limit;
	/* May be NULL. */
	struct call_profiler *profiler;
	struct address_spaces *spaces;
	/* Slowest first. */
	VEC(struct ranked_call {
		struct call_report report;
		/* Until it is unwound. Most calls are outdone before that is worth the time. */
		struct slow_event_with_stack *sent;
		/* They are named only if they are shown, since that takes much longer. */
		packed_frames frames;
		struct int_map module_holds;
		bool is_explained;
	}) calls;
};

/* A call must take longer than this to be kept; 0 while there is room. */
uint64_t slow_ranking_floor_ns(const struct slow_ranking *ranking);
/* Takes the report, and copies `sent`, which may be NULL. */
void slow_ranking_add(struct slow_ranking *ranking, struct call_report report,
		      const struct slow_event_with_stack *sent);
void slow_ranking_drop(struct slow_ranking *ranking, size_t index);
/* Unwinds and explains the new calls, before a process's mappings change or its past is gone. */
void slow_ranking_study(struct slow_ranking *ranking);
/* Moves all calls to the end of `slow`, with their stacks named. */
void slow_ranking_take(struct slow_ranking *ranking, struct call_reports *slow);
void slow_ranking_free(struct slow_ranking *ranking);
