/* Gathers an engine's numbered series into a snapshot of named spans and labels. */
#pragma once

#include "plan/span_set.h"
#include "stats/snapshot.h"

struct collector;

/*
 * Takes only that engine's spans. `labels` may be NULL, and may change meanwhile.
 * Nothing that is added is trusted.
 */
struct collector *collector_new(struct snapshot *snapshot, const struct span_set *spans,
				const struct engine_facts *engine,
				const struct label_table *labels);
void collector_add_octave(struct collector *collector, uint32_t series, uint32_t number,
			  const struct octave *octave);
void collector_add_counters(struct collector *collector, uint32_t series,
			    const struct counters *counters);
void collector_add_allocations(struct collector *collector, uint32_t series, uint64_t count,
			       uint64_t bytes);
/* Completes the snapshot, so that every span has at least one tally. */
void collector_finish(struct collector *collector);
DEFINE_CLEANUP(struct collector, collector_finish)

/* The index of a series' span, which may be out of range. `*text` becomes its label, a new string.
 */
uint32_t series_identify(uint32_t series, const struct span_set *spans,
			 const struct label_table *labels, char **text);
/* A new string, "provider:name[label]" or a function's own name; NULL for a series that is none. */
char *series_title(uint32_t series, const struct span_set *spans, const struct label_table *labels);
