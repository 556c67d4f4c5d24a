/* Passes either engine's span events to the recorder, under the names of their spans and labels. */
#pragma once

#include "core/frames.h"
#include "plan/span_set.h"
#include "trace/recorder.h"

struct span_events {
	struct recorder *recorder;
	const struct span_set *spans;
	/* May be NULL. */
	const struct label_table *labels;
	/* A series' name, plus one. */
	struct int_map names;
	/* The names of those that pair by their place on the stack. */
	struct int_map functions;
};

void span_events_free(struct span_events *events);

/* `start` is in nanoseconds, and its thread is a key of the recorder's. Nothing in it is trusted.
 */
void span_events_add(struct span_events *events, struct recorded_thread *thread,
		     enum site_role role, const struct frame *start, uint64_t time_ns);
