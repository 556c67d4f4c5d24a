/* One row a span, the one with the most time first. */
#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/csv_row.h"
#include "view/latency/view.h"
#include "view/objects.h"

#define ROW_FORMAT "%13s %10s %7s %10s %10s %10s %10s%s%s  %s"

static double share_of(const struct tally *tally, const struct snapshot *snapshot)
{
	return (double)tally->figures.durations.sum_ns / (double)MAX(snapshot->length_ns, 1);
}

/* In the unit that was asked for, or else in the one that suits it. */
static void print_time(const struct view *view, bool is_known, double ns)
{
	enum time_unit chosen = view->options->unit;
	const struct unit_of_time *unit = unit_of(chosen);

	if (is_known && chosen != UNIT_AUTO)
		fprintf(view->out, " %8.*f%s", chosen == UNIT_NS ? 0 : 3, ns / (double)unit->ns,
			unit->symbol);
	else
		fprintf(view->out, " %10s", is_known ? duration_text(ns).text : "-");
}

static void print_count(FILE *out, int width, const struct figures *figures, int counter)
{
	fprintf(out, " %*s", width,
		figures->is_known[counter] ? grouped_digits(figures->counts[counter]).text : "-");
}

static void print_row(const struct view *view, const struct snapshot *snapshot,
		      const struct tally *tally)
{
	static const enum statistic shown[] = {STAT_MEAN, STAT_P50, STAT_P99, STAT_MAX};
	const struct figures *figures = &tally->figures;
	const struct histogram *durations = &figures->durations;
	const uint64_t *counts = figures->counts;
	char *title CLEANUP(free) = span_title(tally->span, tally->label);
	char *printable CLEANUP(free) = text_printable(title);
	FILE *out = view->out;
	const char *separator = "  (";

	char *calls CLEANUP(free) =
		format_string("%s%s", inlining_mark(tally), grouped_digits(figures->count).text);

	fprintf(out, "%13s", calls);
	print_time(view, durations->count, (double)durations->sum_ns);
	fprintf(out, " %6.1f%%", 100 * share_of(tally, snapshot));
	for (size_t i = 0; i < COUNT_OF(shown); i++)
		print_time(view, durations->count, statistic_ns(shown[i], durations));
	if (view->run.has_futures) {
		print_time(view, counts[COUNT_POLLS], (double)counts[COUNT_BUSY_NS]);
		print_count(out, 13, figures, COUNT_POLLS);
		print_time(view, counts[COUNT_POLLS], (double)counts[COUNT_MAX_POLL_NS]);
	}
	if (view->run.counts_allocations) {
		print_count(out, 13, figures, COUNT_ALLOCATIONS);
		print_count(out, 15, figures, COUNT_ALLOCATED_BYTES);
	}
	fprintf(out, "  %s", printable);
	if (counts_polls(tally))
		fprintf(out, "%spolls", TAKE_LEAVING(separator, ", "));
	COUNTER_FIELDS_FOR (field)
		if ((field->phrase || field->counter == COUNT_CANCELLED) && counts[field->counter])
			fprintf(out, "%s%s %" PRIu64, TAKE_LEAVING(separator, ", "), field->name,
				counts[field->counter]);
	if (tally->lacks_inlined_calls)
		fprintf(out, "%swithout its inlined calls", TAKE_LEAVING(separator, ", "));
	fputs(*separator == ',' ? ")\n" : "\n", out);
}

static json_t *row_new(const char *type, const struct snapshot *snapshot, const struct tally *tally)
{
	return interval_object_new(type, snapshot, tally,
				   json_pack("{sf}", "share", share_of(tally, snapshot)));
}

static int compare_longest_first(const void *left, const void *right)
{
	const struct tally *a = *(const struct tally *const *)left;
	const struct tally *b = *(const struct tally *const *)right;

	return COMPARE(b->figures.durations.sum_ns, a->figures.durations.sum_ns)
		       ?: COMPARE(a->span_index, b->span_index) ?: compare_labels(a->label, b->label);
}

static void print_table(struct view *view, const char *type, const struct snapshot *snapshot)
{
	bool is_text = view->options->format == FORMAT_TEXT;
	VEC(const struct tally *) rows CLEANUP_VEC = {0};
	FILE *out = view->out;

	VEC_FOR (tally, snapshot->tallies)
		if (!tally_is_idle(*tally))
			*VEC_ADD(rows) = *tally;
	VEC_SORT(rows, compare_longest_first);

	size_t shown = MIN(rows.count, view->options->top ?: SIZE_MAX);

	if (is_text)
		fprintf(out, ROW_FORMAT "\n", "calls", "total", "share", "mean", "p50", "p99",
			"max", view->run.has_futures ? "       busy         polls   max poll" : "",
			view->run.counts_allocations ? "   allocations           bytes" : "",
			"span");
	for (size_t i = 0; i < shown; i++)
		if (is_text)
			print_row(view, snapshot, rows.items[i]);
		else if (view->options->format == FORMAT_JSON)
			json_print_line(out, row_new(type, snapshot, rows.items[i]));
		else
			csv_print_row(out, row_new(type, snapshot, rows.items[i]), false);
	if (is_text && shown < rows.count)
		fprintf(out, "and %zu more with less time\n", rows.count - shown);
	if (is_text && rows.count < snapshot->tallies.count && !view->run.is_labelled)
		fprintf(out, "and %zu with no calls\n", snapshot->tallies.count - rows.count);
	if (is_text)
		explain_inlining(view, snapshot, out);
}

static void begin(struct view *view, const struct run_info *run)
{
	if (view->options->format == FORMAT_TEXT)
		print_tracing_line(view->out, run);
	else if (view->options->format == FORMAT_JSON)
		json_print_line(view->out, start_object_new(run, view->options->top));
	else
		csv_print_row(view->out,
			      row_new("", &(struct snapshot){0}, &(struct tally){.span = ""}),
			      true);
}

static int show_interval(struct view *view, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	if (!view->run.interval_ns)
		return 0;
	if (view->options->format == FORMAT_TEXT)
		fprintf(view->out, "\n%s\n",
			local_time_text(interval->end_wall_ns,
					view->run.interval_ns % NS_PER_SECOND != 0)
				.text);
	print_table(view, "interval", interval);
	return 0;
}

/* In CSV, as without --summary, the intervals add up to the whole. */
static int end(struct view *view, const struct snapshot *total, struct error *err)
{
	if (view->options->format == FORMAT_TEXT)
		fprintf(view->out, "\nthe whole run, %s\n",
			duration_text((double)total->length_ns).text);
	if (view->options->format != FORMAT_CSV || !view->run.interval_ns)
		print_table(view, "total", total);
	return 0;
}

const struct view_ops summary_ops = {
	.size = sizeof(struct view),
	.begin = begin,
	.interval = show_interval,
	.end = end,
};
