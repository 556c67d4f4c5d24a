/* The latency part of a page, and the view that gathers it from a live run. */
#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "view/calls.h"
#include "view/page.h"
#include "view/record.h"

/* web/charts.js has the same number of heat rows to a power of two. */
enum { MAX_CALLS = 200, ROWS_IN_AN_OCTAVE = 4 };

static double length_of(const json_t *call)
{
	return json_object_get(call, "age_ns")
		       ? INFINITY
		       : json_number_value(json_object_get(call, "duration_ns"));
}

void story_add_call(struct latency_story *story, json_t *call)
{
	*VEC_INSERT(story->calls, VEC_LOWER_BOUND(known, story->calls,
						  length_of(*known) >= length_of(call))) = call;
	if (story->calls.count > MAX_CALLS) {
		json_decref(story->calls.items[--story->calls.count]);
		story->calls_left_out++;
	}
}

void story_free(struct latency_story *story)
{
	VEC_FOR (call, story->calls)
		json_decref(*call);
	VEC_FREE(story->calls);
	timeline_free(&story->timeline);
}

static json_t *figure_of(const struct histogram *durations, enum statistic statistic)
{
	return durations->count
		       ? json_count((uint64_t)MIN(statistic_ns(statistic, durations), 0x1p63))
		       : json_null();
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

static json_t *series_record_new(const struct timeline_series *series, double seconds)
{
	const struct histogram *durations = &series->whole.durations;
	const uint64_t *counts = series->counts;
	json_t *bins = checked(json_array());

	VEC_FOR (bin, series->bins)
		json_array_append_new(
			bins,
			json_pack(
				"[I I f o o o o o]", (json_int_t)(bin->start_ns / NS_PER_MS),
				(json_int_t)(bin->end_ns / NS_PER_MS),
				round((double)bin->count / MAX(period_seconds(bin), 1e-9) * 1000) /
					1000,
				figure_of(&bin->durations, STAT_P50),
				figure_of(&bin->durations, STAT_P90),
				figure_of(&bin->durations, STAT_P99),
				figure_of(&bin->durations, STAT_MAX), rows_of(&bin->durations)));
	return json_pack(
		"{ss so sf so so so so so so so so so so so so}", "name", series->name, "count",
		json_count(series->whole.count), "rate", (double)series->whole.count / seconds,
		"mean_ns", figure_of(durations, STAT_MEAN), "p50_ns",
		figure_of(durations, STAT_P50), "p90_ns", figure_of(durations, STAT_P90), "p99_ns",
		figure_of(durations, STAT_P99), "max_ns", figure_of(durations, STAT_MAX),
		"in_flight", json_count(counts[COUNT_IN_FLIGHT]), "unmatched",
		json_count(counts[COUNT_UNMATCHED]), "abandoned",
		json_count(counts[COUNT_ABANDONED]), "filtered", json_count(counts[COUNT_FILTERED]),
		"dropped", json_count(counts[COUNT_DROPPED]), "rows", rows_of(durations), "bins",
		bins);
}

void page_add_latency(struct page *page, const char *title, const struct latency_story *story)
{
	json_t *all_series = checked(json_array());
	json_t *calls = checked(json_array());
	double seconds = 1e-9;

	/* A label that came late has its rate over the whole run, as in JSON. */
	VEC_FOR (series, story->timeline.series)
		seconds = fmax(seconds, period_seconds(&series->whole));
	VEC_FOR (series, story->timeline.series)
		json_array_append_new(all_series, series_record_new(series, seconds));
	VEC_FOR (call, story->calls)
		json_array_append(calls, *call);
	json_array_append_new(json_object_get(page->data, "runs"),
			      json_pack("{so sf so so so}", "title", json_from_bytes(title),
					"seconds", seconds, "series", all_series, "calls", calls,
					"calls_left_out", json_count(story->calls_left_out)));
}

struct page_view {
	struct view base;
	char *title;
	struct latency_story story;
};

static void begin(struct view *view, const struct run_info *run)
{
}

static int add_interval(struct view *view, const struct snapshot *interval,
			const struct snapshot *total, struct error *err)
{
	timeline_add_snapshot(&((struct page_view *)view)->story.timeline, interval);
	return 0;
}

static void add_calls(struct view *view, const struct call_reports *calls)
{
	struct latency_story *story = &((struct page_view *)view)->story;

	VEC_FOR (call, calls->list)
		story_add_call(story, call_record_new(call));
	story->calls_left_out += calls->more_count;
}

static int end(struct view *base, const struct snapshot *total, struct error *err)
{
	struct page_view *view = (struct page_view *)base;
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	page_begin(&page, view->title);
	page_add_latency(&page, view->title, &view->story);
	page_print(&page, base->out);
	return 0;
}

static void release(struct view *view)
{
	story_free(&((struct page_view *)view)->story);
	free(((struct page_view *)view)->title);
}

struct view *page_view_new(const char *title)
{
	static const struct view_ops ops = {.begin = begin,
					    .interval = add_interval,
					    .calls = add_calls,
					    .end = end,
					    .release = release};
	struct page_view *view = NEW(struct page_view);

	view->base.ops = &ops;
	view->title = copy_string(title);
	return &view->base;
}
