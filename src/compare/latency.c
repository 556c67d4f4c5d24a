/*
 * Compares saved latency runs. Each figure comes with the range in which it could as well have
 * fallen, and a change is clear only if the two ranges lie apart.
 */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "compare/comparison.h"
#include "stats/snapshot.h"

enum { METRICS = 3, ALLOCATION_METRICS = 2, FEWEST_INTERVALS = 3 };

static const struct metric {
	const char *name;
	enum figure_unit unit;
	enum statistic statistic;
	unsigned per_mille;
	uint64_t fewest_calls;
} metrics[METRICS] = {
	{"rate", FIGURE_RATE, STAT_MEAN, 0, 10},
	{"p50", FIGURE_NS, STAT_P50, 500, 10},
	{"p99", FIGURE_NS, STAT_P99, 990, 100},
};

struct series {
	uint64_t count;
	double seconds;
	double longest_seconds;
	bool lacks_buckets;
	struct histogram durations;
	/* Of the rows that know them, with their calls. */
	struct allocations allocations;
	uint64_t allocating_calls;
	VEC(const struct saved_row *) rows;
};

struct figure {
	double value;
	double lowest;
	double highest;
	enum certainty certainty;
};

struct span_change {
	struct series sides[2];
	struct compared_row rows[METRICS + ALLOCATION_METRICS];
	double size;
};

static int compare_doubles(const void *left, const void *right)
{
	return COMPARE(*(const double *)left, *(const double *)right);
}

/* The median and the range of the intervals' own figures. A short last interval is left out. */
static struct figure from_intervals(const struct series *series, const struct metric *metric)
{
	double *values CLEANUP(free) = allocate(series->rows.count, sizeof(double));
	size_t count = 0;

	VEC_FOR (entry, series->rows) {
		const struct saved_row *row = *entry;

		values[count] = metric->per_mille ? row->figures_ns[metric->statistic]
						  : (double)row->count / row->seconds;
		count += isfinite(values[count]) && !(row->seconds < series->longest_seconds / 2);
	}
	if (count == 0)
		return (struct figure){NAN, NAN, NAN, TOO_FEW_CALLS};
	qsort(values, count, sizeof(*values), compare_doubles);
	return (struct figure){values[count / 2], values[0], values[count - 1],
			       count < FEWEST_INTERVALS ? TOO_FEW_INTERVALS : IS_CLEAR};
}

/* The range is that of the ranks within two standard deviations. */
static struct figure from_buckets(const struct histogram *durations, unsigned per_mille)
{
	double spread = 2 * sqrt(per_mille * (1000.0 - per_mille) / (double)durations->count);

	return (struct figure){
		(double)histogram_percentile_ns(durations, per_mille),
		(double)histogram_percentile_ns(durations, (unsigned)MAX(per_mille - spread, 0)),
		(double)histogram_percentile_ns(durations,
						(unsigned)MIN(ceil(per_mille + spread), 1000)),
		IS_CLEAR,
	};
}

static struct figure figure_of(const struct series *series, const struct metric *metric)
{
	bool has_buckets =
		metric->per_mille && !series->lacks_buckets && series->durations.count > 0;
	struct figure figure = has_buckets ? from_buckets(&series->durations, metric->per_mille)
					   : from_intervals(series, metric);

	if (!metric->per_mille && series->seconds > 0)
		figure.value = (double)series->count / series->seconds;
	if (series->count < metric->fewest_calls)
		figure.certainty = TOO_FEW_CALLS;
	return figure;
}

static void judge(struct span_change *change, const char *name)
{
	for (size_t i = 0; i < METRICS; i++) {
		struct figure before = figure_of(&change->sides[0], &metrics[i]);
		struct figure after = figure_of(&change->sides[1], &metrics[i]);
		struct compared_row *row = &change->rows[i];

		/* A rate follows the load as much as the code, so it gates nothing. */
		*row = (struct compared_row){name,
					     metrics[i].name,
					     metrics[i].unit,
					     {before.value, after.value},
					     before.certainty ? before.certainty : after.certainty,
					     false,
					     metrics[i].per_mille > 0};
		if (row->certainty == IS_CLEAR && before.lowest <= after.highest &&
		    after.lowest <= before.highest)
			row->certainty = WITHIN_NOISE;
		if (change->sides[0].rows.count == 0 || change->sides[1].rows.count == 0)
			row->certainty = IS_CLEAR;
		if (row->is_gate)
			change->size = fmax(change->size, fabs(row_difference(row)));
	}
}

/* They are exact, so any change is clear. A side that lacks them gives nothing to compare. */
static void judge_allocations(struct span_change *change, const char *name)
{
	bool are_known = change->sides[0].allocating_calls && change->sides[1].allocating_calls;

	for (int of_bytes = 0; of_bytes < ALLOCATION_METRICS; of_bytes++) {
		struct compared_row *row = &change->rows[METRICS + of_bytes];

		*row = (struct compared_row){name,
					     of_bytes ? "bytes/call" : "allocations/call",
					     FIGURE_MEAN,
					     {NAN, NAN},
					     .is_gate = true};
		for (int side = 0; are_known && side < 2; side++) {
			const struct series *series = &change->sides[side];

			row->values[side] = (double)(of_bytes ? series->allocations.bytes
							      : series->allocations.count) /
					    (double)series->allocating_calls;
		}
	}
}

static void add_row(struct series *series, const struct saved_row *row)
{
	*VEC_ADD(series->rows) = row;
	series->count += row->count;
	allocations_add(&series->allocations, row->allocations);
	series->allocating_calls += row->allocations.is_known ? row->count : 0;
	series->seconds += row->seconds;
	series->longest_seconds = fmax(series->longest_seconds, row->seconds);
	series->lacks_buckets |= row->count > 0 && row->detail != BUCKETS_FINE;
	histogram_merge(&series->durations, &row->durations);
}

static int compare_sizes(const void *left, const void *right)
{
	const struct span_change *a = left;
	const struct span_change *b = right;

	return a->size != b->size ? COMPARE(b->size, a->size)
				  : strcmp(a->rows->name, b->rows->name);
}

void compare_saved_runs(struct comparison *comparison, const saved_run_list *runs)
{
	VEC(struct span_change) changes = {0};

	for (int side = 0; side < 2; side++) {
		VEC_FOR (run, runs[side]) {
			VEC_FOR (row, run->rows) {
				char *name CLEANUP(free) = span_title(row->span, row->label);
				size_t index = name_table_add(&comparison->names, name);

				add_row(&VEC_REACH(changes, index)->sides[side], row);
			}
		}
	}
	for (uint32_t index = 0; index < changes.count; index++) {
		judge(&changes.items[index], name_text(&comparison->names, index));
		judge_allocations(&changes.items[index], name_text(&comparison->names, index));
	}
	VEC_SORT(changes, compare_sizes);
	VEC_FOR (change, changes) {
		for (size_t i = 0; i < COUNT_OF(change->rows) &&
				   change->sides[0].count + change->sides[1].count > 0;
		     i++)
			if (!isnan(change->rows[i].values[0]) || !isnan(change->rows[i].values[1]))
				*VEC_ADD(comparison->rows) = change->rows[i];
		for (int side = 0; side < 2; side++) {
			histogram_free(&change->sides[side].durations);
			VEC_FREE(change->sides[side].rows);
		}
	}
	VEC_FREE(changes);
}
