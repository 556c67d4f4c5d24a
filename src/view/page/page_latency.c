/* The latency part of a page, and the view that gathers it from a live run. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/latency/calls.h"
#include "view/latency/shares.h"
#include "view/objects.h"
#include "view/page/page.h"

/* web/charts.js has the same number of heat rows to a power of two. */
enum { MAX_CALLS = 200, MAX_CONTRASTS = 100, ROWS_IN_AN_OCTAVE = 4 };

static double length_of(const json_t *call)
{
	return json_number_value(json_object_get(call, "age_ns")
					 ?: json_object_get(call, "duration_ns"));
}

static void add_call(struct longest_calls *calls, json_t *call)
{
	json_t *arguments = json_object_get(call, "args");
	const json_t *argument;
	json_t *share;
	size_t index;

	/* A page shows only their `own_frames`. */
	json_array_foreach (json_object_get(call, "where"), index, share)
		json_object_del(share, "stack");
	/* JavaScript's numbers end at 2^53. */
	json_array_foreach (arguments, index, argument)
		if (json_is_integer(argument))
			json_array_set_new(arguments, index,
					   json_sprintf("%" JSON_INTEGER_FORMAT,
							json_integer_value(argument)));
	*VEC_INSERT(calls->list,
		    VEC_LOWER_BOUND(known, calls->list, length_of(*known) >= length_of(call))) =
		json_incref(call);
	if (calls->list.count > MAX_CALLS) {
		json_decref(calls->list.items[--calls->list.count]);
		calls->left_out++;
	}
}

static void add_filters(struct latency_content *content, const json_t *start)
{
	json_int_t top = json_integer_value(json_object_get(start, "top"));
	const json_t *condition;
	size_t index;

	json_array_foreach (json_object_get(start, "where"), index, condition) {
		char *text CLEANUP(free) =
			format_string("--where '%s'", json_string_value(condition) ?: "");

		name_table_add(&content->filters, text);
	}

	char *text CLEANUP(free) = format_string("--top %" JSON_INTEGER_FORMAT, top);

	if (top)
		name_table_add(&content->filters, text);
}

void latency_content_take_object(struct latency_content *content, json_t *object)
{
	const char *type = json_string_value(json_object_get(object, "type")) ?: "";

	if (strcmp(type, "slow") == 0) {
		add_call(&content->slow, object);
	} else if (strcmp(type, "stuck") == 0) {
		add_call(&content->stuck, object);
	} else if (strcmp(type, "slow_omitted") == 0) {
		content->slow.left_out +=
			(uint64_t)MAX(json_integer_value(json_object_get(object, "count")), 0);
	} else if (strcmp(type, "slow_against_usual") == 0 &&
		   content->contrasts.count < MAX_CONTRASTS) {
		*VEC_ADD(content->contrasts) = json_incref(object);
	} else if (strcmp(type, "slow_against_usual") == 0) {
		content->contrasts_left_out++;
	} else if (strcmp(type, "start") == 0) {
		add_filters(content, object);
	} else if (strcmp(type, "gap") == 0 && content->gap_count++ < MAX_GAPS_ON_A_PAGE) {
		content->gaps = content->gaps ?: checked(json_array());
		json_array_append(content->gaps, object);
	}
	json_decref(object);
}

static void longest_calls_free(struct longest_calls *calls)
{
	VEC_FOR (call, calls->list)
		json_decref(*call);
	VEC_FREE(calls->list);
}

void latency_content_free(struct latency_content *content)
{
	longest_calls_free(&content->slow);
	longest_calls_free(&content->stuck);
	VEC_FOR (contrast, content->contrasts)
		json_decref(*contrast);
	VEC_FREE(content->contrasts);
	json_decref(content->gaps);
	free(content->timed);
	name_table_free(&content->filters);
	timeline_free(&content->timeline);
}

/* Pairs of a row's number and its count. */
static json_t *rows_of(const struct histogram *durations)
{
	json_t *rows = checked(json_array());
	uint64_t count = 0;
	int last_row = 0;

	for (size_t i = 0; i <= durations->buckets.count; i++) {
		const struct bucket *bucket =
			i < durations->buckets.count ? &durations->buckets.items[i] : NULL;
		int row = bucket ? (int)(ROWS_IN_AN_OCTAVE *
					 log2((double)MAX(bucket_highest_ns(bucket->index), 1)))
				 : -1;

		if (row != last_row && count > 0) {
			json_array_append_new(rows, json_integer(last_row));
			json_array_append_new(rows, json_count(TAKE_LEAVING(count, 0)));
		}
		count += bucket ? bucket->count : 0;
		last_row = row;
	}
	return rows;
}

static json_t *bin_object_new(const struct timeline_bin *bin)
{
	const struct period *period = &bin->period;
	const struct histogram *durations = &period->figures.durations;

	return json_pack("[I I f o o o o o]", (json_int_t)(period->start_ns / NS_PER_MS),
			 (json_int_t)(period->end_ns / NS_PER_MS),
			 round(bin_rate(bin) * 1000) / 1000, json_statistic(durations, STAT_P50),
			 json_statistic(durations, STAT_P90), json_statistic(durations, STAT_P99),
			 json_statistic(durations, STAT_MAX), rows_of(durations));
}

/* The start and the length of each run of frames that is shown as one line. */
static json_t *folds_of(const json_t *call)
{
	string_list stack CLEANUP_IN_PLACE(string_list_free) = {0};
	json_t *folds = checked(json_array());
	const json_t *frame;
	size_t index;

	json_array_foreach (json_object_get(call, "stack"), index, frame)
		*VEC_ADD(stack) = copy_string(json_string_value(frame) ?: "");
	for (size_t at = 0, count; at < stack.count; at += count ?: 1)
		if ((count = frames_to_fold(&stack, at)))
			json_array_append_new(folds,
					      json_pack("[oo]", json_count(at), json_count(count)));
	return folds;
}

static json_t *calls_object_new(const struct longest_calls *calls)
{
	json_t *list = checked(json_array());

	VEC_FOR (call, calls->list) {
		json_object_set_new(*call, "folds", folds_of(*call));
		json_array_append(list, *call);
	}
	return json_pack("{so so}", "list", list, "left_out", json_count(calls->left_out));
}

static void add_cautions(struct page *page, const struct latency_content *content)
{
	uint64_t filtered = 0;

	VEC_FOR (filter, content->filters.texts)
		page_add_caution(page, "The calls are filtered by %s.", *filter);
	VEC_FOR (series, content->timeline.series)
		filtered += series->whole.figures.counts[COUNT_FILTERED];
	if (filtered)
		page_add_caution(page, "Calls that --where filtered out: %s.",
				 grouped_digits(filtered).text);
	if (content->contrasts_left_out)
		page_add_caution(page, "%s more graphs of slow against usual calls are not shown.",
				 grouped_digits(content->contrasts_left_out).text);
	page_add_gaps(page, content->gaps, content->gap_count);
}

static json_t *series_object_new(const struct timeline_series *series, double seconds)
{
	const struct figures *figures = &series->whole.figures;
	const struct histogram *durations = &figures->durations;
	json_t *bins = checked(json_array());
	json_t *object = checked(json_pack(
		"{ss so sf so so so so so}", "name", series->name, "count",
		json_count(figures->count), "rate", (double)figures->count / seconds, "mean_ns",
		json_statistic(durations, STAT_MEAN), "p50_ns", json_statistic(durations, STAT_P50),
		"p90_ns", json_statistic(durations, STAT_P90), "p99_ns",
		json_statistic(durations, STAT_P99), "max_ns",
		json_statistic(durations, STAT_MAX)));

	/* The accounting, which the first counters make up. */
	COUNTER_FIELDS_FOR (field)
		if (field->counter <= COUNT_DROPPED)
			json_object_set_new(object, field->name,
					    json_count(figures->counts[field->counter]));
	VEC_FOR (bin, series->bins)
		json_array_append_new(bins, bin_object_new(bin));
	json_object_set_new(object, "rows", rows_of(durations));
	json_object_set_new(object, "bins", bins);
	COUNTER_FIELDS_FOR (field)
		if (field->is_optional)
			json_object_set_new(object, field->name,
					    json_counter(figures, field->counter));
	return object;
}

void page_add_latency(struct page *page, const char *title, const struct latency_content *content)
{
	json_t *all_series = checked(json_array());
	double seconds = 1e-9;

	/* A label that came late has its rate over the whole run, as in JSON. */
	VEC_FOR (series, content->timeline.series)
		seconds = fmax(seconds, series_seconds(series));
	VEC_FOR (series, content->timeline.series)
		json_array_append_new(all_series, series_object_new(series, seconds));
	json_array_append_new(
		json_object_get(page->data, "runs"),
		json_pack("{so ss? so sf so so so}", "title", json_from_bytes(title), "timed",
			  content->timed, "run_count", json_count(content->run_count), "seconds",
			  seconds, "series", all_series, "slow", calls_object_new(&content->slow),
			  "stuck", calls_object_new(&content->stuck)));
	VEC_FOR (contrast, content->contrasts)
		page_add_contrast(page, *contrast);
	add_cautions(page, content);
}

struct page_view {
	struct view base;
	char *title;
	/* It is applied at the end, so that the busiest have all their intervals. */
	size_t top;
	struct latency_content content;
};

static void begin(struct view *view, const struct run_info *run)
{
	struct latency_content *content = &((struct page_view *)view)->content;
	json_t *start = start_object_new(run, 0);

	content->timed = copy_string(json_string_value(json_object_get(start, "timed")));
	content->run_count = 1;
	latency_content_take_object(content, start);
}

static int add_interval(struct view *view, const struct snapshot *interval,
			const struct snapshot *total, struct error *err)
{
	struct timeline *timeline = &((struct page_view *)view)->content.timeline;

	if (!timeline->bin_ns)
		timeline_begin_run(timeline, interval->end_wall_ns,
				   view->run.interval_ns ?: interval->length_ns);
	timeline_add_snapshot(timeline, interval);
	return 0;
}

static void add_calls(struct view *view, const struct call_reports *calls)
{
	struct latency_content *content = &((struct page_view *)view)->content;

	VEC_FOR (call, calls->list)
		latency_content_take_object(content, call_object_new(call));
	VEC_FOR (contrast, calls->contrasts)
		latency_content_take_object(content, contrast_object_new(contrast));
	content->slow.left_out += calls->more_count;
}

static void add_gap(struct view *view, const struct gap *gap)
{
	latency_content_take_object(&((struct page_view *)view)->content, gap_object_new(gap));
}

static int end(struct view *base, const struct snapshot *total, struct error *err)
{
	struct page_view *view = (struct page_view *)base;
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	page_begin(&page, view->title);
	if (view->top) {
		struct snapshot top CLEANUP_IN_PLACE(snapshot_free) =
			snapshot_top(total, view->top, base->run.is_labelled, NULL);

		timeline_keep_top(&view->content.timeline, total, &top);
		if (top.tallies.count < total->tallies.count)
			page_add_caution(&page, "Only the busiest are shown, by --top %zu.",
					 view->top);
	}
	timeline_finish(&view->content.timeline);
	page_add_latency(&page, view->title, &view->content);
	page_add_warnings(&page, base->messages);
	page_print(&page, base->out);
	return 0;
}

static void release(struct view *view)
{
	latency_content_free(&((struct page_view *)view)->content);
	free(((struct page_view *)view)->title);
}

struct view *page_view_new(const char *title, size_t top)
{
	static const struct view_ops ops = {.begin = begin,
					    .interval = add_interval,
					    .calls = add_calls,
					    .gap = add_gap,
					    .end = end,
					    .release = release};
	struct page_view *view = NEW(struct page_view);

	view->base.ops = &ops;
	view->title = copy_string(title);
	view->top = top;
	return &view->base;
}
