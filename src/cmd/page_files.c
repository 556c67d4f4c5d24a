#include "cmd/page_files.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/output.h"
#include "view/trace/trace_views.h"

struct gatherer {
	struct latency_content content;
	/* Of the run that is being read. */
	bool has_rows;
};

static void gatherer_free(struct gatherer *gatherer)
{
	latency_content_free(&gatherer->content);
}

static void add_row(struct gatherer *gatherer, const struct saved_row *row, double seconds)
{
	struct timeline *timeline = &gatherer->content.timeline;
	char *name CLEANUP(free) = span_title(row->span, row->label);
	int64_t length_ns = (int64_t)(seconds * 1e9);
	struct period interval = {row->time_ns - length_ns, row->time_ns, seconds, row->figures};

	if (!gatherer->has_rows)
		timeline_begin_run(timeline, row->time_ns, row->interval_ns ?: length_ns);
	gatherer->content.run_count += !gatherer->has_rows;
	gatherer->has_rows = true;
	interval.figures.durations.sum_ns =
		row->sum_ns > 0 ? (uint64_t)MIN(row->sum_ns, 0x1p63) : 0;
	timeline_add(timeline, name, &interval);
}

static void take_object(void *context, json_t *object, const struct saved_row *row)
{
	struct gatherer *gatherer = context;
	const char *type = json_string_value(json_object_get(object, "type"));

	if (row) {
		add_row(gatherer, row, isnan(row->seconds) ? 1 : row->seconds);
		return;
	}
	if (text_compare_optional(type, "start") == 0)
		gatherer->has_rows = false;
	latency_content_take_object(&gatherer->content, json_incref(object));
}

static void add_text_run(struct gatherer *gatherer, const struct saved_run *run)
{
	/* Text has only the local time of day. */
	int64_t midnight_ns = NS_PER_DAY - local_offset_ns(0);

	gatherer->has_rows = false;
	VEC_FOR (row, run->rows) {
		row->time_ns += midnight_ns;
		row->interval_ns = run->interval_ns;
		add_row(gatherer, row,
			row->seconds > 0 && row->seconds < 1e9
				? row->seconds
				: (double)MAX(run->interval_ns, NS_PER_MS) / 1e9);
	}
}

int page_add_saved_files(struct page *page, const char *title, char **paths, size_t count,
			 struct messages *messages, struct error *err)
{
	struct gatherer gatherer CLEANUP_IN_PLACE(gatherer_free) = {0};
	saved_run_list runs CLEANUP_IN_PLACE(saved_run_list_free) = {0};
	/* The name of a temporary file would tell a reader nothing. */
	bool is_scratch = text_after(*paths, "/proc/self/fd/") != NULL;
	struct saved_options options = {.keeps_buckets = true,
					.wants_whole_runs = true,
					.title = is_scratch ? title : NULL,
					.messages = messages,
					.take_object = take_object,
					.context = &gatherer};

	for (size_t i = 0; i < count; i++) {
		gatherer.has_rows = false;
		if (saved_read(paths[i], &options, &runs, err) != 0)
			return -1;
	}

	const struct saved_run *first_timed = NULL;

	if (saved_check_timed_alike(&runs, &first_timed, err) != 0)
		return -1;
	gatherer.content.timed = first_timed ? copy_string(first_timed->timed) : NULL;
	VEC_FOR (run, runs) {
		if (run->rows.count > 0)
			warn_user(
				messages,
				"%s is text, whose rows are a factor of two wide, so its percentiles are rough and it has no slow calls; JSON has all",
				run->path);
		add_text_run(&gatherer, run);
	}
	timeline_finish(&gatherer.content.timeline);
	page_add_latency(page, title, &gatherer.content);
	return 0;
}

int page_add_trace(struct page *page, struct trace *trace, const struct source_options *sources,
		   struct error *err)
{
	function_table table CLEANUP_IN_PLACE(function_table_free) = {0};
	struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};
	struct line_times times CLEANUP_IN_PLACE(line_times_free) = {0};

	if (function_table_of_trace(&table, trace, err) != 0 ||
	    call_tree_of_trace(&tree, trace, err) != 0 ||
	    (trace->stacks && line_times_of_trace(&times, trace, NULL, err) != 0))
		return -1;
	sort_function_table(&table, trace->is_sampled ? BY_SELF : BY_TOTAL);
	page_add_recording(page, trace, &table, &tree);
	if (trace->stacks)
		page_add_lines(page, &times, sources);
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
