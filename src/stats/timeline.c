#include "stats/timeline.h"

#include <sys/param.h>

#include "base/clock.h"

enum { MOST_BINS = 480, FEWEST_BINS = 16, BINS_OF_ALL_SERIES = 16000 };

double period_seconds(const struct period *period)
{
	/* Times are rounded to milliseconds, and lengths are not. */
	double between = (double)(period->end_ns - period->start_ns) / 1e9;

	return period->summed_seconds <= between + 0.002 ? period->summed_seconds : between;
}

static void period_merge(struct period *period, const struct period *other)
{
	bool is_new = period->end_ns == 0 && period->start_ns == 0;

	period->start_ns = is_new ? other->start_ns : MIN(period->start_ns, other->start_ns);
	period->end_ns = is_new ? other->end_ns : MAX(period->end_ns, other->end_ns);
	period->summed_seconds += other->summed_seconds;
	period->count += other->count;
	histogram_merge(&period->durations, &other->durations);
}

static void widen_bins(struct timeline *timeline)
{
	timeline->bin_ns *= 2;
	VEC_FOR (series, timeline->series) {
		struct period *bins = series->bins.items;
		size_t kept = 0;

		VEC_FOR (bin, series->bins) {
			if (kept > 0 && bins[kept - 1].end_ns / timeline->bin_ns ==
						bin->end_ns / timeline->bin_ns) {
				period_merge(&bins[kept - 1], bin);
				histogram_free(&bin->durations);
			} else {
				bins[kept++] = *bin;
			}
		}
		series->bins.count = kept;
	}
}

void timeline_add(struct timeline *timeline, const char *name, const struct period *interval,
		  const uint64_t *counts)
{
	size_t index = name_table_add(&timeline->names, name);
	struct timeline_series *series = VEC_REACH(timeline->series, index);

	if (!timeline->bin_ns)
		timeline->bin_ns = MAX(interval->end_ns - interval->start_ns, NS_PER_MS);
	series->name = name_text(&timeline->names, (uint32_t)index);
	period_merge(&series->whole, interval);
	for (int kind = 0; counts && kind < COUNTER_KINDS; kind++)
		series->counts[kind] =
			counts[kind] + (kind == COUNT_IN_FLIGHT ? 0 : series->counts[kind]);

	int64_t slot = interval->end_ns / timeline->bin_ns;
	size_t at = VEC_LOWER_BOUND(bin, series->bins, bin->end_ns / timeline->bin_ns < slot);

	if (at == series->bins.count || series->bins.items[at].end_ns / timeline->bin_ns != slot)
		(void)VEC_INSERT(series->bins, at);
	period_merge(&series->bins.items[at], interval);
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
					      (double)interval->length_ns / 1e9, tally_count(tally),
					      tally->durations},
			     tally->counts);
	}
}

void timeline_free(struct timeline *timeline)
{
	VEC_FOR (series, timeline->series) {
		VEC_FOR (bin, series->bins)
			histogram_free(&bin->durations);
		histogram_free(&series->whole.durations);
		VEC_FREE(series->bins);
	}
	VEC_FREE(timeline->series);
	name_table_free(&timeline->names);
}
