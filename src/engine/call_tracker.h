/* --slow and --stuck, for any engine: sets the thresholds, and makes reports of calls. */
#pragma once

#include "engine/engine.h"

/* An engine's part. */
struct call_source {
	/* Calls call_tracker_add_slow and call_tracker_add_picked. */
	void (*take_events)(struct call_source *source);
	/* Calls call_tracker_look_at_open for each open call. */
	void (*list_open)(struct call_source *source);
	int (*read)(struct call_source *source, struct snapshot *total);
	/* Its calls have their threads' time off the CPU. */
	bool knows_split;
	struct call_tracker *tracker;
};

/* Sets the source's `tracker`. The arguments must outlive it. */
void call_tracker_begin(struct call_source *source, struct target *target,
			const struct span_set *spans, const struct tracking_options *options);
void call_tracker_free(struct call_tracker *tracker);

/* Before any hit goes by it, and after the last. It trusts nothing that it reads there. */
void call_tracker_add_control(struct call_tracker *tracker, struct slow_control *control);
void call_tracker_remove_control(struct call_tracker *tracker, struct slow_control *control);

/* The ids and times of a call must be ours. `whole` has the stack, and may be NULL. */
void call_tracker_add_slow(struct call_tracker *tracker, const struct slow_event *event,
			   const struct slow_event_with_stack *whole,
			   const struct label_table *labels);
void call_tracker_add_picked(struct call_tracker *tracker, const struct picked_call *call);
/* Asks for call_tracker_add_stuck if the call is stuck, and not yet reported. */
bool call_tracker_look_at_open(struct call_tracker *tracker, int64_t age_ns, uint64_t identity);
void call_tracker_add_stuck(struct call_tracker *tracker, const struct tracked_call *call,
			    const struct label_table *labels);
/* For a process that has just loaded a program or a library. */
void call_tracker_look_at_process(struct call_tracker *tracker, pid_t pid);

/* Takes in slow calls, and appends those that are newly stuck. Returns when to call it next. */
int64_t call_tracker_serve(struct call_tracker *tracker, struct call_reports *stuck);
/* Appends the slowest calls of the interval that has just been read, slowest first. */
void call_tracker_take_slow(struct call_tracker *tracker, const struct snapshot *interval,
			    const struct snapshot *total, struct call_reports *slow);
