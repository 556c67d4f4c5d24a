/* The loop of a latency run: keeps the engine served, and hands a snapshot to the view on time. */
#pragma once

#include "base/output.h"
#include "cmd/latency_options.h"

struct interval_run {
	const struct latency_options *options;
	struct target *target;
	struct span_set *spans;
	/* The engine may be replaced during the run. */
	struct engine **engine;
	struct view *view;
	struct output *output;
};

/* Releases a launched command, and runs until -d, a signal or the target's end. */
int report_intervals(const struct interval_run *run, struct error *err);
