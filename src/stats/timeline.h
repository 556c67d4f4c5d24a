/*
 * Whole runs in bounded memory: each series' totals, and its course in bins of time, which never
 * overlap. When there are too many bins, neighbours merge, by adding their buckets.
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
	struct figures figures;
};

struct timeline_bin {
	/* Only durations are kept. An interval's go to the bin that holds its middle. */
	struct period period;
	/* An interval's calls are shared among the bins that it overlaps. */
	double calls;
};

struct timeline_series {
	/* Where the interval that was added last was placed. */
	int64_t last_end_ns;
	const char *name;
	struct period whole;
	/* In the order of time. */
	VEC(struct timeline_bin) bins;
};

/* All zeros is an empty one. */
struct timeline {
	struct name_table names;
	VEC(struct timeline_series) series;
	int64_t bin_ns;
	/* The start of the first interval of all, which is an edge of the bins, and its end. */
	int64_t anchor_ns;
	int64_t origin_ns;
	/* Of the current run: its interval, an end of one, and what brings it into step. */
	int64_t interval_ns;
	int64_t first_end_ns;
	int64_t shift_ns;
};

/*
 * Call it before a run's first interval, with that one's end. As in a matrix, runs are brought into
 * step with the first one, which moves their times by up to half an interval.
 */
void timeline_begin_run(struct timeline *timeline, int64_t first_end_ns, int64_t interval_ns);

/* Copies what it needs. */
void timeline_add(struct timeline *timeline, const char *name, const struct period *interval);
void timeline_add_snapshot(struct timeline *timeline, const struct snapshot *interval);
/* Leaves only the series that `top` has. Labels that it lacks are added to their span's (other). */
void timeline_keep_top(struct timeline *timeline, const struct snapshot *total,
		       const struct snapshot *top);
/* Joins the short end of a run to the bin before it, since a few calls give no steady figures. */
void timeline_finish(struct timeline *timeline);
void timeline_free(struct timeline *timeline);

double bin_rate(const struct timeline_bin *bin);
/* The time for which it was traced. What several runs cover counts once. */
double series_seconds(const struct timeline_series *series);
