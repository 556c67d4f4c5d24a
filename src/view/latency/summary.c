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
	return (double)tally->durations.sum_ns / (double)MAX(view->snapshot->length_ns, 1);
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

static void print_polls(const struct summary_view *view, struct poll_figures polls)
{
	print_time(view, polls.count, (double)polls.busy_ns);
	fprintf(view->base.out, " %13s", polls.is_known ? grouped_digits(polls.count).text : "-");
	print_time(view, polls.count, (double)polls.longest_ns);
}

static void print_row(void *context, const void *source)
{
	static const enum statistic shown[] = {STAT_MEAN, STAT_P50, STAT_P99, STAT_MAX};
	const struct summary_view *view = context;
	const struct tally *tally = source;
	const struct histogram *durations = &tally->durations;
	char *title CLEANUP(free) = span_title(tally->span, tally->label);
	char *printable CLEANUP(free) = text_printable(title);
	FILE *out = view->base.out;
	const char *separator = "  (";

	fprintf(out, "%13s", grouped_digits(tally_count(tally)).text);
	print_time(view, durations->count, (double)durations->sum_ns);
	fprintf(out, " %6.1f%%", 100 * share_of(view, tally));
	for (size_t i = 0; i < COUNT_OF(shown); i++)
		print_time(view, durations->count,
			   durations->count ? statistic_ns(shown[i], durations) : 0);
	if (view->base.run.has_futures)
		print_polls(view, tally_polls(tally));
	if (view->base.run.counts_allocations)
		fprintf(out, " %13s %15s",
			tally->allocations.is_known ? grouped_digits(tally->allocations.count).text
						    : "-",
			tally->allocations.is_known ? grouped_digits(tally->allocations.bytes).text
						    : "-");
	fprintf(out, "  %s", printable);
	for (enum counter counter = 0; counter < COUNTER_KINDS; counter++) {
		const char *name = counter == COUNT_CUT_SHORT ? "cut_short" : counter_name(counter);

		if (name && tally->counts[counter])
			fprintf(out, "%s%s %" PRIu64, TAKE_LEAVING(separator, ", "), name,
				tally->counts[counter]);
	}
	if (tally->cancelled)
		fprintf(out, "%scancelled %" PRIu64, TAKE_LEAVING(separator, ", "),
			tally->cancelled);
	fputs(*separator == ',' ? ")\n" : "\n", out);
}

static json_t *row_object_new(void *context, const void *source)
{
	const struct summary_view *view = context;
	json_t *row = interval_object_new(view->type, view->snapshot, source);

	json_object_set_new(row, "share", json_real(share_of(view, source)));
	set_late_fields(row, source);
	return row;
}

static int compare_longest_first(const void *left, const void *right)
{
	const struct tally *a = *(const struct tally *const *)left;
	const struct tally *b = *(const struct tally *const *)right;

	return COMPARE(b->durations.sum_ns, a->durations.sum_ns)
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
