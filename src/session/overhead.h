/* Watches what the timing costs the target, warns of it, and keeps it within --max-overhead. */
#pragma once

#include "engine/engine.h"

/* Set the first three fields. */
struct overhead_watch {
	struct target *target;
	struct span_set *spans;
	const struct engine_options *options;

	/* When overhead_look is due. */
	int64_t due_ns;
	/* By span. Filled in when a rough guess is not enough. */
	VEC(struct span_cost {
		/* The sums over its starts, and over its ends. */
		struct hit_cost sums[2];
		uint32_t site_counts[2];
		/* At the last look. */
		uint64_t calls;
	}) costs;
	size_t spans_measured;
	int64_t looked_ns;
	/* By pid, plus one: its time on a CPU, and waiting for one. */
	struct int_map cpu_ns;
	struct int_map waiting_ns;
	/* The target's time up to the last look, and its ratio to the wall's before that look. */
	double time_ns;
	double time_per_wall;
	bool has_warned;
	uint64_t tail_callee_traps;
	bool has_warned_of_tail_callees;
};

void overhead_watch_free(struct overhead_watch *watch);

/* Reads the engine, if a look is due. */
int overhead_look(struct overhead_watch *watch, struct engine *engine, struct error *err);
/* For the counts at the end of a run. It brings the warnings up to date. */
void overhead_conclude(struct overhead_watch *watch, struct engine *engine,
		       const struct snapshot *total);

/* What an empty call of the span would read. */
double overhead_floor_ns(struct overhead_watch *watch, struct engine *engine, uint32_t span);
