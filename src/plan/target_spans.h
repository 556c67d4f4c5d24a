/* Finds the spans that were asked for in the files of a target. */
#pragma once

#include "plan/span_set.h"
#include "process/target.h"

/* Finds the spans, giving a process that is just starting the time to load its libraries. */
struct span_set *target_resolve_spans(struct target *target, const struct span_request *request,
				      struct error *err);
/* Offers the files found since the last call to the set. */
void target_update_spans(struct target *target, struct span_set *spans);
/* Fails unless all that was asked for has been found. */
int target_check_spans(const struct target *target, const struct span_set *spans,
		       struct error *err);

typedef VEC(uint32_t) span_indexes;

/* Appends the spans of the functions that reach those of `indexes` by tail calls. */
void add_tail_callers(const struct target *target, const struct span_set *spans,
		      span_indexes *indexes);
