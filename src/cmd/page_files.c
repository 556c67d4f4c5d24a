#include "cmd/page_files.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/output.h"
#include "view/record.h"
#include "view/trace_views.h"

static uint64_t count_at(const json_t *record, const char *key)
{
	const json_t *value = json_object_get(record, key);
	double number = json_is_string(value) ? strtod(json_string_value(value), NULL)
					      : json_number_value(value);

	return number > 0 && number < 0x1p63 ? (uint64_t)number : 0;
}

static void add_row(struct latency_story *story, const struct saved_row *row, double seconds,
		    const uint64_t *counts)
{
	char *name CLEANUP(free) = span_title(row->span, row->label);
	struct period interval = {row->time_ns - (int64_t)(seconds * 1e9), row->time_ns, seconds,
				  row->count, row->durations};

	interval.durations.sum_ns = row->sum_ns > 0 ? (uint64_t)MIN(row->sum_ns, 0x1p63) : 0;
	timeline_add(&story->timeline, name, &interval, counts);
}

static void take_record(void *context, json_t *record, const struct saved_row *row)
{
	struct latency_story *story = context;
	const char *type = json_string_value(json_object_get(record, "type"));
	uint64_t counts[COUNTER_KINDS] = {0};

	for (enum counter counter = 0; row && counter_name(counter); counter++)
		counts[counter] = count_at(record, counter_name(counter));
	if (row)
		add_row(story, row, isnan(row->seconds) ? 1 : row->seconds, counts);
	else if (text_compare_optional(type, "slow") == 0 ||
		 text_compare_optional(type, "stuck") == 0)
		story_add_call(story, json_incref(record));
	else if (text_compare_optional(type, "slow_omitted") == 0)
		story->calls_left_out += count_at(record, "count");
}

int page_add_saved_files(struct page *page, const char *title, char **paths, size_t count,
			 struct messages *messages, struct error *err)
{
	struct latency_story story CLEANUP_IN_PLACE(story_free) = {0};
	saved_run_list runs CLEANUP_IN_PLACE(saved_run_list_free) = {0};
	struct saved_options options = {.keeps_buckets = true,
					.messages = messages,
					.take_record = take_record,
					.context = &story};
	/* Text has only the local time of day. */
	int64_t midnight_ns = -local_offset_ns(0);

	for (size_t i = 0; i < count; i++)
		if (saved_read(paths[i], &options, &runs, err) != 0)
			return -1;
	VEC_FOR (run, runs) {
		if (run->rows.count > 0)
			warn_user(
				messages,
				"%s is text, so its percentiles are rough and it has no slow calls; JSON has all",
				run->path);
		VEC_FOR (row, run->rows) {
			row->time_ns += midnight_ns + NS_PER_DAY;
			add_row(&story, row,
				row->seconds > 0 && row->seconds < 1e9
					? row->seconds
					: (double)MAX(run->interval_ns, NS_PER_MS) / 1e9,
				NULL);
		}
	}
	page_add_latency(page, title, &story);
	return 0;
}

int page_add_trace(struct page *page, struct trace *trace, struct error *err)
{
	function_table table CLEANUP_IN_PLACE(function_table_free) = {0};
	struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};

	if (function_table_of_trace(&table, trace, err) != 0 ||
	    call_tree_of_trace(&tree, trace, err) != 0)
		return -1;
	sort_function_table(&table, BY_TOTAL);
	page_add_recording(page, trace, &table, &tree);
	return 0;
}

int page_write(struct page *page, const char *path, struct error *err)
{
	struct invoking_user user = invoking_user(false);
	struct output *output CLEANUP(output_free) = output_open(path, &user, err);

	if (!output)
		return -1;
	output_begin(output);
	page_print(page, output->file);
	return output_flush(output, err);
}
