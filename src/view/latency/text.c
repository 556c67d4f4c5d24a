/* Histograms in the layout of BCC's funclatency, with a line of percentiles under each. */
#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/latency/view.h"

enum { BAR_WIDTH = 40, ROW_COUNT = 64 };

struct text_view {
	struct view base;
	/* Each span's unit is chosen by its first calls, and then stays. */
	VEC(enum time_unit) units;
	bool has_shown_an_interval;
};

static void begin(struct view *view, const struct run_info *run)
{
	print_tracing_line(view->out, run);
}

static const struct unit_of_time *unit_for(struct text_view *view, const struct tally *tally)
{
	enum time_unit *unit = VEC_REACH(view->units, tally->span_index);

	if (view->base.options->unit != UNIT_AUTO)
		return unit_of(view->base.options->unit);
	if (*unit == UNIT_AUTO && tally->figures.durations.count > 0) {
		/* The largest unit that lifts the median out of the row "0 -> 1". */
		uint64_t median_ns = histogram_percentile_ns(&tally->figures.durations, 500);

		for (*unit = UNIT_MS; *unit > UNIT_NS && median_ns < 2 * unit_of(*unit)->ns;)
			--*unit;
	}
	return unit_of(*unit);
}

static void print_rows(FILE *out, const struct histogram *histogram,
		       const struct unit_of_time *unit)
{
	static const char stars[] = "****************************************";
	uint64_t rows[ROW_COUNT] = {0};
	uint64_t fullest = 1;
	uint32_t last = 0;

	VEC_FOR (bucket, histogram->buckets) {
		last = floor_log2(bucket_lowest_ns(bucket->index) / unit->ns);
		rows[last] += bucket->count;
		fullest = MAX(fullest, rows[last]);
	}
	fprintf(out, "     %-19s : count     distribution\n", unit->word);
	for (uint32_t row = 0; row <= last; row++) {
		uint64_t lowest = row ? UINT64_C(1) << row : 0;
		uint64_t highest = (UINT64_C(2) << row) - 1;
		int length = (int)((unsigned __int128)rows[row] * BAR_WIDTH / fullest);

		fprintf(out, "%10" PRIu64 " -> %-10" PRIu64 " : %-8" PRIu64 " |%-40.*s|\n", lowest,
			highest, rows[row], length, stars);
	}
	fputc('\n', out);
}

static void print_cumulative(FILE *out, const struct tally *total, const struct unit_of_time *unit)
{
	const struct histogram *durations = &total->figures.durations;

	if (total->is_instant) {
		fprintf(out, "events: %" PRIu64 "\n", total->figures.count);
		return;
	}
	fprintf(out, "avg = %" PRIu64 " %s, total: %" PRIu64 " %s, count: %" PRIu64 "\n",
		durations->count ? durations->sum_ns / durations->count / unit->ns : 0, unit->word,
		durations->sum_ns / unit->ns, unit->word, durations->count);
}

static void print_interval_line(FILE *out, const struct tally *tally, double rate)
{
	static const enum statistic shown[] = {STAT_MEAN, STAT_P50, STAT_P90, STAT_P99, STAT_MAX};

	fprintf(out,
		rate > 0 && rate < 1 ? "interval: count %" PRIu64 ", %.3g/s"
				     : "interval: count %" PRIu64 ", %.1f/s",
		tally->figures.count, rate);
	for (size_t i = 0; tally->figures.durations.count > 0 && i < COUNT_OF(shown); i++)
		fprintf(out, ", %s %s", statistic_name(shown[i]),
			duration_text(statistic_ns(shown[i], &tally->figures.durations)).text);
	fputc('\n', out);
}

static void print_allocations(FILE *out, const struct figures *figures)
{
	uint64_t count = figures->counts[COUNT_ALLOCATIONS];
	uint64_t bytes = figures->counts[COUNT_ALLOCATED_BYTES];
	double calls = (double)figures->count;

	if (figures->is_known[COUNT_ALLOCATIONS])
		fprintf(out,
			"allocations: %" PRIu64 " of %" PRIu64
			" bytes; a call makes %.2f of %.1f bytes\n",
			count, bytes, (double)count / calls, (double)bytes / calls);
	else
		fputs("allocations: unknown\n", out);
}

static void print_polls(FILE *out, const struct tally *tally)
{
	const uint64_t *counts = tally->figures.counts;

	if (!counts[COUNT_POLLS] && !counts[COUNT_CANCELLED])
		return;
	fprintf(out, "polls: %" PRIu64 ", busy %s, longest %s", counts[COUNT_POLLS],
		duration_text((double)counts[COUNT_BUSY_NS]).text,
		duration_text((double)counts[COUNT_MAX_POLL_NS]).text);
	if (counts_polls(tally))
		fputs("; each call above is one poll", out);
	if (counts[COUNT_CANCELLED])
		fprintf(out, "; %" PRIu64 " cancelled (dropped unfinished)",
			counts[COUNT_CANCELLED]);
	fputc('\n', out);
}

/* One call that is under way at the attach, or as the interval ends, is no news. */
static bool matters(const struct text_view *view, const struct figures *figures, int counter)
{
	if (counter == COUNT_IN_FLIGHT && figures->durations.count > 0)
		return figures->counts[counter] > 1;
	if (counter == COUNT_UNMATCHED && !view->has_shown_an_interval &&
	    !view->base.run.is_launched)
		return figures->counts[counter] > 1;
	return figures->counts[counter] > 0;
}

static void print_accounting(const struct text_view *view, const struct figures *figures)
{
	bool has_printed = false;

	FIELDS_FOR (field) {
		if (!field->phrase || !matters(view, figures, field->counter))
			continue;
		fprintf(view->base.out, "%s%" PRIu64 " %s",
			has_printed ? ", " : "also: ", figures->counts[field->counter],
			field->phrase);
		has_printed = true;
	}
	if (has_printed)
		fputc('\n', view->base.out);
}

static void print_inlining(FILE *out, const struct tally *tally)
{
	if (tally->lacks_inlined_calls)
		fputs("inlined: its inlined calls are not counted\n", out);
	else if (*inlining_mark(tally))
		fprintf(out, "inlined: ~%" PRIu64 " of these calls\n",
			tally->figures.counts[COUNT_INLINED]);
}

static void print_title(FILE *out, const struct tally *tally)
{
	char *span CLEANUP(free) = text_printable(tally->span);
	char *label CLEANUP(free) = tally->label ? text_printable(tally->label) : NULL;

	if (label)
		fprintf(out, "span = %s, label = \"%s\"\n", span, label);
	else
		fprintf(out, "span = %s\n", span);
}

/* With --top, (other) also stands for the labels that this interval does not show. */
static void sum_up(const struct tally *tally, const struct snapshot *interval,
		   const struct snapshot *total, struct tally *sum)
{
	const struct tally *own = snapshot_find(total, tally->span_index, tally->label);

	sum->is_instant = tally->is_instant;
	if (own)
		tally_merge(sum, own);
	if (text_compare_optional(tally->label, LABEL_OTHER) != 0)
		return;
	VEC_FOR (entry, total->tallies)
		if ((*entry)->span_index == tally->span_index &&
		    !snapshot_find(interval, tally->span_index, (*entry)->label))
			tally_merge(sum, *entry);
}

static int show_interval(struct view *base, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	struct text_view *view = (struct text_view *)base;
	bool has_titles = base->run.is_labelled || base->run.has_more_system_calls ||
			  base->run.span_count > 1 || total->tallies.count > 1;
	bool has_fraction = base->run.interval_ns % NS_PER_SECOND != 0;

	fprintf(base->out, "\n%s\n", local_time_text(interval->end_wall_ns, has_fraction).text);
	VEC_FOR (entry, interval->tallies) {
		const struct tally *tally = *entry;
		const struct unit_of_time *unit = unit_for(view, tally);
		struct tally so_far = {0};

		if (tally_is_idle(tally) && base->run.is_labelled && interval->tallies.count > 1)
			continue;
		sum_up(tally, interval, total, &so_far);
		if (has_titles)
			print_title(base->out, tally);
		if (tally->figures.durations.count > 0)
			print_rows(base->out, &tally->figures.durations, unit);
		print_cumulative(base->out, &so_far, unit);
		if (base->run.counts_allocations && tally->figures.durations.count > 0)
			print_allocations(base->out, &tally->figures);
		print_interval_line(base->out, tally, tally_rate(tally, interval));
		print_polls(base->out, tally);
		print_accounting(view, &tally->figures);
		print_inlining(base->out, tally);
		fputc('\n', base->out);
		tally_free(&so_far);
	}
	explain_inlining(base, interval, base->out);
	view->has_shown_an_interval = true;
	return 0;
}

static void release(struct view *view)
{
	VEC_FREE(((struct text_view *)view)->units);
}

const struct view_ops text_ops = {
	.size = sizeof(struct text_view),
	.begin = begin,
	.interval = show_interval,
	.release = release,
};
