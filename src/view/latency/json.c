/* One JSON object a line. */
#include "base/clock.h"
#include "version.h"
#include "view/latency/view.h"
#include "view/objects.h"

json_t *start_object_new(const struct run_info *run, size_t top)
{
	static const char *const timed_names[] = {"wall", "busy", "poll"};
	json_t *spans = checked(json_array());
	json_t *conditions = checked(json_array());

	for (size_t i = 0; i < run->span_count; i++)
		json_array_append_new(spans, json_string(run->spans[i]));
	VEC_FOR (condition, run->conditions)
		json_array_append_new(conditions, json_from_bytes(*condition));
	return checked(json_pack(
		"{ss ss ss ss so so so so ss}", "type", "start", "time",
		utc_time_text(run->start_wall_ns).text, "version", RUST_PERF_VERSION, "engine",
		run->engine, "interval",
		run->interval_ns ? json_real((double)run->interval_ns / 1e9) : json_null(), "spans",
		spans, "where", conditions, "top", top ? json_count(top) : json_null(), "timed",
		timed_names[run->timed]));
}

static void begin(struct view *view, const struct run_info *run)
{
	json_print_line(view->out, start_object_new(run, view->options->top));
}

static int print_objects(struct view *view, const char *type, const struct snapshot *snapshot)
{
	VEC_FOR (tally, snapshot->tallies)
		json_print_line(view->out, interval_object_new(type, snapshot, *tally, NULL));
	return 0;
}

static int show_interval(struct view *view, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	return print_objects(view, "interval", interval);
}

static int end(struct view *view, const struct snapshot *total, struct error *err)
{
	VEC_FOR (warning, view->messages->running)
		json_print_line(view->out, json_pack("{ss so}", "type", "warning", "text",
						     json_from_bytes(warning->text)));
	return print_objects(view, "total", total);
}

const struct view_ops json_ops = {
	.size = sizeof(struct view),
	.begin = begin,
	.interval = show_interval,
	.end = end,
};
