/* The agents as a source of tracked calls. It trusts nothing in their memories. */
#pragma once

#include "engine/call_tracker.h"
#include "engine/inproc/agent_clock.h"
#include "engine/inproc/agent_memory.h"

/* All zeros is one that tracks nothing. */
struct agent_tracking {
	struct call_source source;
	const struct tracking_options *options;
	const struct span_set *spans;
	const struct agent_clock *clock;
	struct messages *messages;
	VEC(struct agent_memory *) memories;
	/* Of those that were removed. */
	uint64_t unweighed_count;
};

/* The arguments must outlive it. */
void agent_tracking_begin(struct agent_tracking *tracking, struct target *target,
			  const struct span_set *spans, const struct engine_options *options,
			  const struct agent_clock *clock);
/* Before any agent counts there, and after the last. */
void agent_tracking_add(struct agent_tracking *tracking, struct agent_memory *memory);
void agent_tracking_remove(struct agent_tracking *tracking, struct agent_memory *memory);

/* Returns when to call it next. */
int64_t agent_tracking_serve(struct agent_tracking *tracking, struct call_reports *stuck);
void agent_tracking_take_slow(struct agent_tracking *tracking, const struct snapshot *interval,
			      const struct snapshot *total, struct call_reports *slow);
/* At the end: warns of calls whose allocations are unknown. */
void agent_tracking_conclude(const struct agent_tracking *tracking);
void agent_tracking_free(struct agent_tracking *tracking);
