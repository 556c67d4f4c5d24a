/* One row a span, the one with the most time first. */
#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/latency/calls.h"
#include "view/latency/view.h"
#include "view/objects.h"

#define ROW_FORMAT "%13s %10s %7s %10s %10s %10s %10s%s%s  %s"

struct summary_view {
	struct view base;
	struct table_writer table;
	/* Of the rows at hand. */
	const struct snapshot *snapshot;
	const char *type;
};

static double share_of(const struct summary_view *view, const struct tally *tally)
{
	return (double)tally->figures.durations.sum_ns / (double)MAX(view->snapshot->length_ns, 1);
}

/* In the unit that was asked for, or else in the one that suits it. */
static void print_time(const struct summary_view *view, bool is_known, double ns)
{
	enum time_unit chosen = view->base.options->unit;
	const struct unit *unit = unit_of(chosen);

	if (is_known && chosen != UNIT_AUTO)
		fprintf(view->base.out, " %8.*f%s", chosen == UNIT_NS ? 0 : 3,
			ns / (double)unit->ns, unit->symbol);
	else
		fprintf(view->base.out, " %10s", is_known ? duration_text(ns).text : "-");
}

static void print_count(FILE *out, int width, const struct figures *figures, int counter)
{
	fprintf(out, " %*s", width,
		figures->is_known[counter] ? grouped_digits(figures->counts[counter]).text : "-");
}

static void print_row(void *context, const void *source)
{
	static const enum statistic shown[] = {STAT_MEAN, STAT_P50, STAT_P99, STAT_MAX};
	const struct summary_view *view = context;
	const struct tally *tally = source;
	const struct figures *figures = &tally->figures;
	const struct histogram *durations = &figures->durations;
	const uint64_t *counts = figures->counts;
	char *title CLEANUP(free) = span_title(tally->span, tally->label);
	char *printable CLEANUP(free) = text_printable(title);
	FILE *out = view->base.out;
	const char *separator = "  (";

	fprintf(out, "%13s", grouped_digits(figures->count).text);
	print_time(view, durations->count, (double)durations->sum_ns);
	fprintf(out, " %6.1f%%", 100 * share_of(view, tally));
	for (size_t i = 0; i < COUNT_OF(shown); i++)
		print_time(view, durations->count, statistic_ns(shown[i], durations));
	if (view->base.run.has_futures) {
		print_time(view, counts[COUNT_POLLS], (double)counts[COUNT_BUSY_NS]);
		print_count(out, 13, figures, COUNT_POLLS);
		print_time(view, counts[COUNT_POLLS], (double)counts[COUNT_MAX_POLL_NS]);
	}
	if (view->base.run.counts_allocations) {
		print_count(out, 13, figures, COUNT_ALLOCATIONS);
		print_count(out, 15, figures, COUNT_ALLOCATED_BYTES);
	}
	fprintf(out, "  %s", printable);
	COUNTER_FIELDS_FOR (field)
		if ((field->phrase || field->counter == COUNT_CANCELLED) && counts[field->counter])
			fprintf(out, "%s%s %" PRIu64, TAKE_LEAVING(separator, ", "), field->name,
				counts[field->counter]);
	fputs(*separator == ',' ? ")\n" : "\n", out);
}

static json_t *row_object_new(void *context, const void *source)
{
	const struct summary_view *view = context;

	return interval_object_new(view->type, view->snapshot, source,
				   json_pack("{sf}", "share", share_of(view, source)));
}

static int compare_longest_first(const void *left, const void *right)
{
	const struct tally *a = *(const struct tally *const *)left;
	const struct tally *b = *(const struct tally *const *)right;

	return COMPARE(b->figures.durations.sum_ns, a->figures.durations.sum_ns)
		       ?: COMPARE(a->span_index, b->span_index) ?: compare_labels(a->label, b->label);
}

static void print_table(struct summary_view *view, const char *type,
			const struct snapshot *snapshot)
{
	bool is_text = view->table.format == FORMAT_TEXT;
	VEC(const struct tally *) rows = {0};
	FILE *out = view->base.out;

	view->type = type;
	view->snapshot = snapshot;
	VEC_FOR (tally, snapshot->tallies)
		if (!tally_is_idle(*tally))
			*VEC_ADD(rows) = *tally;
	VEC_SORT(rows, compare_longest_first);

	size_t shown = MIN(rows.count, view->base.options->top ?: SIZE_MAX);

	if (is_text)
		fprintf(out, ROW_FORMAT "\n", "calls", "total", "share", "mean", "p50", "p99",
			"max",
			view->base.run.has_futures ? "       busy         polls   max poll" : "",
			view->base.run.counts_allocations ? "   allocations           bytes" : "",
			"span");
	for (size_t i = 0; i < shown; i++)
		table_write_row(&view->table, rows.items[i]);
	if (is_text && shown < rows.count)
		fprintf(out, "and %zu more with less time\n", rows.count - shown);
	if (is_text && rows.count < snapshot->tallies.count && !view->base.run.is_labelled)
		fprintf(out, "and %zu with no calls\n", snapshot->tallies.count - rows.count);
	VEC_FREE(rows);
}

static void begin(struct view *base, const struct run_info *run)
{
	struct summary_view *view = (struct summary_view *)base;

	view->table = (struct table_writer){
		base->out, base->options->format, print_row, NULL, row_object_new, view, false};
	view->type = "total";
	view->snapshot = &(struct snapshot){0};
	if (view->table.format == FORMAT_TEXT)
		print_tracing_line(base->out, run);
	else if (view->table.format == FORMAT_JSON)
		table_write_object(&view->table, start_object_new(run, base->options->top));
	else
		table_write_header(&view->table, &(struct tally){.span = ""});
	view->snapshot = NULL;
}

static int show_interval(struct view *base, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	struct summary_view *view = (struct summary_view *)base;

	if (!base->run.interval_ns)
		return 0;
	if (view->table.format == FORMAT_TEXT)
		fprintf(base->out, "\n%s\n",
			local_time_text(interval->end_wall_ns,
					base->run.interval_ns % NS_PER_SECOND != 0)
				.text);
	print_table(view, "interval", interval);
	return 0;
}

static void show_calls(struct view *view, const struct call_reports *calls)
{
	if (view->options->format == FORMAT_JSON)
		print_call_objects(view->out, calls);
	else
		print_calls(view->options->format == FORMAT_TEXT ? view->out : stderr, calls);
}

static void show_gap(struct view *view, const struct gap *gap)
{
	if (view->options->format == FORMAT_JSON)
		json_print_line(view->out, gap_object_new(gap));
}

/* In CSV, as without --summary, the intervals add up to the whole. */
static int end(struct view *base, const struct snapshot *total, struct error *err)
{
	struct summary_view *view = (struct summary_view *)base;

	if (view->table.format == FORMAT_TEXT)
		fprintf(base->out, "\nthe whole run, %s\n",
			duration_text((double)total->length_ns).text);
	if (view->table.format != FORMAT_CSV || !base->run.interval_ns)
		print_table(view, "total", total);
	return 0;
}

struct view *summary_view_new(void)
{
	static const struct view_ops ops = {.begin = begin,
					    .interval = show_interval,
					    .calls = show_calls,
					    .gap = show_gap,
					    .end = end};
	struct summary_view *view = NEW(struct summary_view);

	view->base.ops = &ops;
	return &view->base;
}
