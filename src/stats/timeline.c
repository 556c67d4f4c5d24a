#include "stats/timeline.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"

enum { MOST_BINS = 480, FEWEST_BINS = 16, BINS_OF_ALL_SERIES = 16000 };

static double period_seconds(const struct period *period)
{
	/* Times are rounded to milliseconds, and lengths are not. */
	double between = (double)(period->end_ns - period->start_ns) / 1e9;

	return period->summed_seconds <= between + 0.002 ? period->summed_seconds : between;
}

double bin_rate(const struct timeline_bin *bin)
{
	return bin->calls / MAX(period_seconds(&bin->period), 1e-9);
}

double series_seconds(const struct timeline_series *series)
{
	double summed = 1e-9;
	double covered = 1e-9;

	VEC_FOR (bin, series->bins) {
		summed += bin->period.summed_seconds;
		covered += period_seconds(&bin->period);
	}
	return series->whole.summed_seconds * covered / summed;
}

/* So that no difference of two times overflows, whatever a file says. */
static int64_t bounded(int64_t time_ns)
{
	return MAX(MIN(time_ns, INT64_MAX / 2), 0);
}

static int64_t slot_of(const struct timeline *timeline, int64_t time_ns)
{
	return divide_down(time_ns - timeline->anchor_ns, timeline->bin_ns);
}

/* What to add to a time to get the nearest one that is whole steps from `origin_ns`. */
static int64_t way_to_step(int64_t time_ns, int64_t origin_ns, int64_t step_ns)
{
	int64_t distance_ns = time_ns - origin_ns;

	/* Halfway between two, it is the one nearer to the origin. */
	return divide_down(distance_ns + (step_ns - (distance_ns > 0)) / 2, step_ns) * step_ns -
	       distance_ns;
}

static void period_merge(struct period *period, const struct period *other)
{
	bool is_new = period->end_ns == 0 && period->start_ns == 0;

	period->start_ns = is_new ? other->start_ns : MIN(period->start_ns, other->start_ns);
	period->end_ns = is_new ? other->end_ns : MAX(period->end_ns, other->end_ns);
	period->summed_seconds += other->summed_seconds;
	figures_add(&period->figures, &other->figures);
}

typedef bool join_test(const struct timeline *timeline, const struct period *before,
		       const struct period *period, const struct period *next);

/* `next` is NULL for the last bin. */
static void join_bins(struct timeline *timeline, join_test *joins)
{
	VEC_FOR (series, timeline->series) {
		struct timeline_bin *bins = series->bins.items;
		size_t kept = 0;

		VEC_FOR (bin, series->bins) {
			if (kept > 0 &&
			    joins(timeline, &bins[kept - 1].period, &bin->period,
				  bin == VEC_LAST(series->bins) ? NULL : &bin[1].period)) {
				period_merge(&bins[kept - 1].period, &bin->period);
				bins[kept - 1].calls += bin->calls;
				figures_free(&bin->period.figures);
			} else {
				bins[kept++] = *bin;
			}
		}
		series->bins.count = kept;
	}
}

static bool shares_slot(const struct timeline *timeline, const struct period *before,
			const struct period *period, const struct period *next)
{
	return slot_of(timeline, before->start_ns) == slot_of(timeline, period->start_ns);
}

/* Times are rounded to milliseconds. */
static bool follows(const struct period *before, const struct period *period)
{
	return period->start_ns - before->end_ns <= 2 * NS_PER_MS;
}

static bool is_short_end(const struct timeline *timeline, const struct period *before,
			 const struct period *period, const struct period *next)
{
	return period->end_ns - period->start_ns < (before->end_ns - before->start_ns) / 2 &&
	       follows(before, period) && !(next && follows(period, next));
}

static void widen_bins(struct timeline *timeline)
{
	timeline->bin_ns *= 2;
	join_bins(timeline, shares_slot);
}

void timeline_finish(struct timeline *timeline)
{
	join_bins(timeline, is_short_end);
}

void timeline_begin_run(struct timeline *timeline, int64_t first_end_ns, int64_t interval_ns)
{
	timeline->interval_ns = MAX(interval_ns, NS_PER_MS);
	timeline->first_end_ns = bounded(first_end_ns);
	if (!timeline->bin_ns) {
		timeline->bin_ns = timeline->interval_ns;
		timeline->anchor_ns = timeline->first_end_ns - timeline->interval_ns;
		timeline->origin_ns = timeline->first_end_ns;
	}
	/* A run with a long interval may be one summary, whose times tell where it lies. */
	timeline->shift_ns = way_to_step(timeline->first_end_ns, timeline->origin_ns,
					 MIN(timeline->interval_ns, timeline->bin_ns));
	while (timeline->bin_ns < timeline->interval_ns)
		widen_bins(timeline);
}

/* An interval that was read late has its real length, and still its scheduled end. */
static struct period place_of(const struct timeline *timeline, const struct timeline_series *series,
			      const struct period *interval)
{
	int64_t step_ns = timeline->interval_ns;
	int64_t length_ns = MAX(interval->end_ns - interval->start_ns, 1);
	int64_t end_ns = bounded(interval->end_ns);
	int64_t rounding_ns = way_to_step(end_ns, timeline->first_end_ns, step_ns);

	if (llabs(rounding_ns) <= NS_PER_MS && length_ns >= step_ns / 2) {
		end_ns += rounding_ns;
		length_ns = MAX((length_ns + step_ns / 2) / step_ns, 1) * step_ns;
	}
	end_ns += timeline->shift_ns;
	if (llabs(end_ns - series->last_end_ns - step_ns) <= NS_PER_MS)
		return (struct period){.start_ns = series->last_end_ns,
				       .end_ns = series->last_end_ns + step_ns};
	return (struct period){.start_ns = end_ns - length_ns, .end_ns = end_ns};
}

static struct timeline_bin *bin_at(const struct timeline *timeline, struct timeline_series *series,
				   int64_t slot)
{
	size_t at =
		VEC_LOWER_BOUND(bin, series->bins, slot_of(timeline, bin->period.start_ns) < slot);

	if (at == series->bins.count ||
	    slot_of(timeline, series->bins.items[at].period.start_ns) != slot)
		(void)VEC_INSERT(series->bins, at);
	return &series->bins.items[at];
}

static void spread(struct timeline *timeline, struct timeline_series *series,
		   const struct period *interval)
{
	struct period place = place_of(timeline, series, interval);
	int64_t middle_ns = place.start_ns + (place.end_ns - place.start_ns) / 2;
	double rate = (double)interval->figures.count / fmax(interval->summed_seconds, 1e-9);

	series->last_end_ns = place.end_ns;
	while ((place.end_ns - place.start_ns) / timeline->bin_ns > MOST_BINS)
		widen_bins(timeline);
	for (struct period part = {.end_ns = place.start_ns}; part.end_ns < place.end_ns;) {
		int64_t slot = slot_of(timeline, part.end_ns);
		struct timeline_bin *bin = bin_at(timeline, series, slot);

		part.start_ns = part.end_ns;
		part.end_ns =
			MIN(timeline->anchor_ns + (slot + 1) * timeline->bin_ns, place.end_ns);
		part.summed_seconds = (double)(part.end_ns - part.start_ns) / 1e9;
		period_merge(&bin->period, &part);
		bin->calls += rate * part.summed_seconds;
		if (slot == slot_of(timeline, middle_ns))
			histogram_merge(&bin->period.figures.durations,
					&interval->figures.durations);
	}
}

static struct timeline_series *series_named(struct timeline *timeline, const char *name)
{
	size_t index = name_table_add(&timeline->names, name);
	struct timeline_series *series = VEC_REACH(timeline->series, index);

	series->name = name_text(&timeline->names, (uint32_t)index);
	return series;
}

void timeline_add(struct timeline *timeline, const char *name, const struct period *interval)
{
	struct timeline_series *series = series_named(timeline, name);

	period_merge(&series->whole, interval);
	COUNTER_FIELDS_FOR (field)
		if (field->rule == IS_CURRENT_LEVEL && interval->figures.is_known[field->counter])
			series->whole.figures.counts[field->counter] =
				interval->figures.counts[field->counter];
	spread(timeline, series, interval);
	while (series->bins.count >
	       MIN(MAX(BINS_OF_ALL_SERIES / timeline->series.count, FEWEST_BINS), MOST_BINS))
		widen_bins(timeline);
}

void timeline_add_snapshot(struct timeline *timeline, const struct snapshot *interval)
{
	VEC_FOR (entry, interval->tallies) {
		const struct tally *tally = *entry;
		char *name CLEANUP(free) = span_title(tally->span, tally->label);

		timeline_add(timeline, name,
			     &(struct period){interval->end_wall_ns - interval->length_ns,
					      interval->end_wall_ns,
					      (double)interval->length_ns / 1e9, tally->figures});
	}
}

static void add_series(struct timeline *timeline, const char *name,
		       const struct timeline_series *added)
{
	struct timeline_series *series = series_named(timeline, name);

	period_merge(&series->whole, &added->whole);
	VEC_FOR (from, added->bins) {
		struct timeline_bin *bin =
			bin_at(timeline, series, slot_of(timeline, from->period.start_ns));

		period_merge(&bin->period, &from->period);
		bin->calls += from->calls;
	}
}

void timeline_keep_top(struct timeline *timeline, const struct snapshot *total,
		       const struct snapshot *top)
{
	struct timeline all CLEANUP_IN_PLACE(timeline_free) = *timeline;

	timeline->names = (struct name_table){0};
	timeline->series = (typeof(timeline->series)){0};
	VEC_FOR (entry, total->tallies) {
		const struct tally *tally = *entry;
		const struct tally *kept =
			snapshot_find(top, tally->span_index, tally->label)
				?: snapshot_find(top, tally->span_index, LABEL_OTHER);

		if (!kept)
			continue;

		char *name CLEANUP(free) = span_title(tally->span, tally->label);
		char *kept_name CLEANUP(free) = span_title(kept->span, kept->label);

		add_series(timeline, kept_name, series_named(&all, name));
	}
}

void timeline_free(struct timeline *timeline)
{
	VEC_FOR (series, timeline->series) {
		VEC_FOR (bin, series->bins)
			figures_free(&bin->period.figures);
		figures_free(&series->whole.figures);
		VEC_FREE(series->bins);
	}
	VEC_FREE(timeline->series);
	name_table_free(&timeline->names);
}
