/* Finds what was asked for in the files of a target, and keeps the table of hooks up to date. */
#pragma once

#include "core/unknown_callers.h"
#include "plan/span_set.h"
#include "process/target.h"

/* Finds the spans, giving a process that is just starting the time to load its libraries. */
struct span_set *target_resolve_spans(struct target *target, struct span_request *request,
				      struct error *err);
/* Takes in the files found since the last call, and publishes all changes to the table. */
void target_update_spans(struct target *target, struct span_set *spans);
/* Adds the hooks that end tail calls, in the ways that suit the engine. Call it once that is known.
 */
void target_follow_tail_calls(struct target *target, struct span_set *spans, bool is_in_process);
/* Hooks the places that calls were seen to return to. Returns whether the table has changed. */
bool target_learn_callers(struct target *target, struct span_set *spans,
			  struct unknown_callers *seen, const struct int_map *our_pids);
/* Fails unless all that was asked for has been found. */
int target_check_spans(const struct target *target, const struct span_set *spans,
		       struct error *err);

typedef VEC(uint32_t) span_indexes;

/* Appends the spans of the functions that reach those of `indexes` by tail calls. */
void add_tail_callers(const struct span_set *spans, span_indexes *indexes);
