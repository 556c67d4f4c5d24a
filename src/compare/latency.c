/*
 * Compares saved latency runs. With several runs, a change is clear if it stands out from the
 * spread between them. With one a side, it is clear if the ranges of the two figures lie apart.
 */
#include <math.h>
#include <string.h>

#include "compare/series.h"
#include "compare/spread.h"
#include "plan/span_set.h"
#include "stats/snapshot.h"

/* How often noise may pass for a change. A tail strays further, and more often passes a limit. */
#define CHANCE_ALLOWED 0.04
#define CHANCE_ALLOWED_IN_TAIL 0.002

/* Beyond doubt is this many times the other side's figure, or the top of its range. */
enum { TIMES_THE_FIGURE = 10, TIMES_THE_RANGE = 2, CALLS_FOR_A_RANGE = 3 };
enum { USUAL_FIGURES = 1 << STAT_P50 | 1 << STAT_P99 | GATES_ALLOCATIONS };

static const struct metric metrics[] = {
	{RATE_STATISTIC, 0, 10}, {STAT_MEAN, 0, 10},   {STAT_MIN, 10, 100},    {STAT_P50, 500, 10},
	{STAT_P90, 900, 10},	 {STAT_P99, 990, 100}, {STAT_P999, 999, 1000}, {STAT_MAX, 990, 100},
};

struct side {
	VEC(struct series) runs;
	uint64_t count;
};

struct span_change {
	const char *name;
	struct side sides[2];
	bool is_gated;
	bool is_often_missing;
	VEC(struct compared_row) rows;
	double size;
};

typedef VEC(struct span_change) span_changes;

/* One metric over all runs of a side. Its range covers those of the runs. */
struct side_figure {
	struct figure whole;
	run_figures runs;
	/* In each run, both the figure and half of the calls are surely this high. */
	double least;
	uint64_t calls;
};

static void side_figure_free(struct side_figure *figure)
{
	VEC_FREE(figure->runs);
}

static struct side_figure figure_of(const struct side *side, const struct metric *metric)
{
	static const struct metric median = {STAT_P50, 500, 0};
	struct side_figure all = {
		.whole = {NAN, NAN, NAN, TOO_FEW_CALLS}, .least = NAN, .calls = side->count};

	VEC_FOR (series, side->runs) {
		struct figure figure = series_figure(series, metric);

		if (series->figures.count == 0 || !(figure.value >= 0) || isinf(figure.value))
			continue;
		*VEC_ADD(all.runs) = figure.value;
		all.whole =
			(struct figure){figure.value, fmin(all.whole.lowest, figure.lowest),
					fmax(all.whole.highest, figure.highest), figure.certainty};
		all.least =
			fmin(all.least, fmin(figure.value, series_figure(series, &median).lowest));
	}
	if (all.runs.count > 1)
		all.whole.value = metric->statistic == RATE_STATISTIC
					  ? typical_figure(&all.runs)
					  : round(typical_figure(&all.runs));
	return all;
}

static bool is_far_above(const struct side_figure *high, const struct side_figure *low)
{
	return high->least > TIMES_THE_FIGURE * low->whole.value ||
	       (high->calls >= CALLS_FOR_A_RANGE && low->calls >= CALLS_FOR_A_RANGE &&
		high->least > TIMES_THE_RANGE * low->whole.highest);
}

static enum certainty certainty_of(const struct side_figure *before,
				   const struct side_figure *after, const struct metric *metric,
				   size_t gated_spans)
{
	double allowed = metric->per_mille >= 900 ? CHANCE_ALLOWED_IN_TAIL : CHANCE_ALLOWED;

	if (before->calls == 0 || after->calls == 0 ||
	    (metric->statistic != RATE_STATISTIC &&
	     (is_far_above(after, before) || is_far_above(before, after))))
		return IS_CLEAR;
	/* Each span is one more chance for noise. */
	if (before->runs.count && after->runs.count && before->runs.count + after->runs.count > 2)
		return chance_of_noise(&before->runs, &after->runs) * (double)gated_spans <= allowed
			       ? IS_CLEAR
			       : WITHIN_NOISE;
	if (before->whole.certainty || after->whole.certainty)
		return before->whole.certainty ?: after->whole.certainty;
	return before->whole.lowest <= after->whole.highest &&
			       after->whole.lowest <= before->whole.highest
		       ? WITHIN_NOISE
		       : IS_CLEAR;
}

static void judge(struct span_change *change, const struct metric *metric, unsigned gated_figures,
		  size_t gated_spans)
{
	bool is_rate = metric->statistic == RATE_STATISTIC;

	if (!is_rate && !((gated_figures | USUAL_FIGURES) & 1U << metric->statistic))
		return;

	struct side_figure before CLEANUP_IN_PLACE(side_figure_free) =
		figure_of(&change->sides[0], metric);
	struct side_figure after CLEANUP_IN_PLACE(side_figure_free) =
		figure_of(&change->sides[1], metric);
	struct compared_row row = {
		.name = change->name,
		.metric = is_rate ? "rate" : statistic_name(metric->statistic),
		.unit = is_rate ? FIGURE_RATE : FIGURE_NS,
		.values = {before.whole.value, after.whole.value},
		.certainty = certainty_of(&before, &after, metric, gated_spans),
		.is_of_span = true,
		.is_often_missing = change->is_often_missing,
		/* A rate follows the load as much as the code, so it gates nothing. */
		.is_gate =
			!is_rate && change->is_gated && (gated_figures & 1U << metric->statistic),
	};

	if (before.runs.count + after.runs.count > 0)
		*VEC_ADD(change->rows) = row;
	if (!is_rate)
		change->size = fmax(change->size, fabs(row_difference(&row)));
}

/* Over the rows that know the counter. NAN if they have no calls. */
static double mean_per_call(const struct side *side, int counter)
{
	uint64_t sum = 0;
	uint64_t calls = 0;

	VEC_FOR (series, side->runs) {
		sum += series->figures.counts[counter];
		VEC_FOR (row, series->rows)
			calls += (*row)->figures.is_known[counter] ? (*row)->figures.count : 0;
	}
	return calls ? (double)sum / (double)calls : NAN;
}

/* A counter is exact, so any change is clear. A side that lacks it gives nothing to compare. */
static void judge_counter(struct span_change *change, const struct field *field,
			  unsigned gated_figures)
{
	struct compared_row row = {
		.name = change->name,
		.metric = field->per_call,
		.unit = FIGURE_MEAN,
		.values = {mean_per_call(&change->sides[0], field->counter),
			   mean_per_call(&change->sides[1], field->counter)},
		.is_of_span = true,
		.is_gate = change->is_gated && (gated_figures & GATES_ALLOCATIONS),
	};

	if (!isnan(row.values[0]) && !isnan(row.values[1]))
		*VEC_ADD(change->rows) = row;
}

static void add_row(struct side *side, const struct saved_run *run, const struct saved_row *row)
{
	if (side->runs.count == 0 || side->runs.items[side->runs.count - 1].run != run)
		VEC_ADD(side->runs)->run = run;
	series_add(&side->runs.items[side->runs.count - 1], row);
	side->count += row->figures.count;
}

/* `was_found` has a place for each pattern of -b. */
static bool is_gated(const char *span, const struct gate_choice *gate, bool *was_found)
{
	const char *colon = strchr(span, ':');
	char *provider CLEANUP(free) = copy_bytes(span, colon ? (size_t)(colon - span) : 0);
	const char *name = colon ? colon + 1 : span;
	bool is_match =
		strcmp(provider, FUNCTION_PROVIDER) == 0 && pattern_list_try(gate->functions, name);

	for (size_t i = 0; i < gate->spans->count; i++)
		if (pattern_matches(gate->spans->items[i], provider, name))
			is_match = was_found[i] = true;
	return is_match || gate->spans->count + gate->functions->count == 0;
}

static int gather(span_changes *changes, struct name_table *names, const saved_run_list *runs,
		  const struct gate_choice *gate, struct error *err)
{
	bool *was_found CLEANUP(free) =
		allocate(gate->spans ? gate->spans->count + 1 : 1, sizeof(bool));

	for (int side = 0; side < 2; side++) {
		VEC_FOR (run, runs[side]) {
			VEC_FOR (row, run->rows) {
				char *name CLEANUP(free) = span_title(row->span, row->label);
				uint32_t index = name_table_add(names, name);
				struct span_change *change = VEC_REACH(*changes, index);

				if (!TAKE_LEAVING(change->name, name_text(names, index)))
					change->is_gated = !gate->spans ||
							   is_gated(row->span, gate, was_found);
				add_row(&change->sides[side], run, row);
			}
		}
	}
	for (size_t i = 0; gate->spans && i < gate->spans->count; i++)
		if (!was_found[i])
			return fail_with(err, "without -b, cmp shows all their spans",
					 "no span \"%s\" in the saved runs", gate->spans->items[i]);
	return gate->spans ? pattern_list_check(gate->functions, "the saved runs",
						"without -f, cmp shows all their spans", err)
			   : 0;
}

static void span_changes_free(span_changes *changes)
{
	VEC_FOR (change, *changes) {
		for (int side = 0; side < 2; side++) {
			VEC_FOR (series, change->sides[side].runs)
				series_free(series);
			VEC_FREE(change->sides[side].runs);
		}
		VEC_FREE(change->rows);
	}
	VEC_FREE(*changes);
}

static double share_with_calls(const struct side *side, const saved_run_list *runs)
{
	size_t count = 0;

	VEC_FOR (series, side->runs)
		count += series->figures.count > 0;
	return count ? (double)count / (double)runs->count : 0;
}

static int compare_sizes(const void *left, const void *right)
{
	const struct span_change *a = left;
	const struct span_change *b = right;

	return a->size != b->size ? COMPARE(b->size, a->size) : strcmp(a->name, b->name);
}

int compare_saved_runs(struct comparison *comparison, const saved_run_list *runs,
		       const struct gate_choice *gate, struct error *err)
{
	span_changes changes CLEANUP_IN_PLACE(span_changes_free) = {0};
	unsigned gated_figures = gate->figures ?: USUAL_FIGURES;
	size_t gated_spans = 0;
	const struct saved_run *first_timed = NULL;

	if (saved_check_timed_alike(&runs[0], &first_timed, err) != 0 ||
	    saved_check_timed_alike(&runs[1], &first_timed, err) != 0 ||
	    gather(&changes, &comparison->names, runs, gate, err) != 0)
		return -1;
	VEC_FOR (change, changes)
		gated_spans += change->is_gated && change->sides[0].count && change->sides[1].count;
	VEC_FOR (change, changes) {
		change->is_often_missing =
			change->sides[1].count > 0 &&
			share_with_calls(&change->sides[1], &runs[1]) <=
				share_with_calls(&change->sides[0], &runs[0]) / 2;
		for (size_t i = 0; i < COUNT_OF(metrics); i++)
			judge(change, &metrics[i], gated_figures, gated_spans ?: 1);
		FIELDS_FOR (field)
			if (field->per_call)
				judge_counter(change, field, gated_figures);
		comparison->is_blind_to_drift |= change->is_gated &&
						 change->sides[0].runs.count == 1 &&
						 change->sides[1].runs.count == 1;
	}
	VEC_SORT(changes, compare_sizes);
	VEC_FOR (change, changes)
		VEC_FOR (row, change->rows)
			*VEC_ADD(comparison->rows) = *row;
	return 0;
}
