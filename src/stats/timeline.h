/*
 * A whole run in bounded memory: each series' totals, and its course in bins of time. When there
 * are too many bins, neighbours merge, by adding their buckets.
 */
#pragma once

#include "base/name_table.h"
#include "stats/snapshot.h"

/* What was counted from `start_ns` to `end_ns`. */
struct period {
	int64_t start_ns;
	int64_t end_ns;
	/* The lengths of its intervals. Those of several hosts overlap. */
	double summed_seconds;
	/* With instant events, and calls whose buckets are unknown. */
	uint64_t count;
	struct histogram durations;
};

struct timeline_series {
	const char *name;
	struct period whole;
	uint64_t counts[COUNTER_KINDS];
	/* In the order of time. */
	VEC(struct period) bins;
};

/* All zeros is an empty one. */
struct timeline {
	struct name_table names;
	VEC(struct timeline_series) series;
	int64_t bin_ns;
};

/* Copies what it needs. `counts` may be NULL. */
void timeline_add(struct timeline *timeline, const char *name, const struct period *interval,
		  const uint64_t *counts);
void timeline_add_snapshot(struct timeline *timeline, const struct snapshot *interval);
void timeline_free(struct timeline *timeline);

double period_seconds(const struct period *period);
