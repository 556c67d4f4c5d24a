/* The kernel engine's side of --slow and --stuck. */
#pragma once

#include "engine/kernel/programs.h"

struct call_tracker;

/* The arguments must outlive it. */
struct call_tracker *call_tracker_new(struct programs *programs, struct target *target,
				      const struct span_set *spans,
				      const struct tracking_options *options, struct error *err);
void call_tracker_free(struct call_tracker *call_tracker);

/* Readable when a slow call has come. */
int call_tracker_fd(const struct call_tracker *call_tracker);

/* Takes in slow calls, and appends those that are newly stuck. Returns when to call it next. */
int64_t call_tracker_serve(struct call_tracker *call_tracker, struct call_reports *stuck);

/* Appends the slowest calls of the interval that has just been read, slowest first. */
void call_tracker_take_slow(struct call_tracker *call_tracker, const struct snapshot *interval,
			    const struct snapshot *total, struct call_reports *slow);
