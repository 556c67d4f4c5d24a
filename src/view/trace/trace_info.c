/* What a trace holds, and what it lacks. */
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "view/objects.h"
#include "view/trace/trace_views.h"

struct totals {
	uint64_t of_kind[EVENT_LOST + 1];
	uint64_t lost;
	uint64_t first_ns;
	uint64_t last_ns;
	uint32_t deepest;
	VEC(bool) is_called;
	uint64_t function_count;
};

static bool count_events(void *context, uint32_t thread, const struct event *events, size_t count)
{
	struct totals *totals = context;

	totals->first_ns = MIN(totals->first_ns, events->time_ns);
	totals->last_ns = MAX(totals->last_ns, events[count - 1].time_ns);
	for (const struct event *event = events; event < events + count; event++) {
		totals->of_kind[event->kind]++;
		if (event->kind == EVENT_LOST) {
			totals->lost += event->duration_ns;
		} else if (!event_closes_call(event)) {
			bool *is_called = VEC_REACH(totals->is_called, event->name);

			totals->function_count += !*is_called;
			totals->deepest = MAX(totals->deepest, event->depth + 1U);
			*is_called = true;
		}
	}
	return true;
}

static uint64_t count_processes(const struct trace *trace)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (thread, trace->threads)
		*int_map_place(&seen, thread->pid) = true;
	return seen.count;
}

static json_t *info_new(const struct trace *trace, const struct totals *totals)
{
	static const char *const of_calls[] = {"calls", "unwound", "unfinished", "detached",
					       "instants"};
	const uint64_t *of_kind = totals->of_kind;
	const struct {
		const char *key;
		uint64_t value;
	} figures[] = {
		{trace->counts_ticks ? "duration_ticks" : "duration_ns",
		 totals->last_ns - MIN(totals->first_ns, totals->last_ns)},
		{"processes", count_processes(trace)},
		{"threads", trace->threads.count},
		{"functions", totals->function_count},
		{"calls",
		 of_kind[EVENT_ENTER] - of_kind[EVENT_WITHDRAWN] + of_kind[EVENT_DETACHED]},
		{"deepest", totals->deepest},
		{"unwound", of_kind[EVENT_UNWOUND]},
		{"unfinished", of_kind[EVENT_UNFINISHED]},
		{"detached", of_kind[EVENT_DETACHED]},
		{"instants", of_kind[EVENT_INSTANT]},
		{"lost_events", MAX(totals->lost, trace->lost_events)},
		{"gap_count", trace->gap_count},
	};
	json_t *info = checked(json_pack("{ss ss}", "type", "info", "format", trace->ops->format));

	json_object_update(info, trace->facts);
	json_object_del(info, "start_ns");
	json_object_del(info, "lost_events");
	for (size_t i = 0; i < COUNT_OF(figures); i++)
		json_object_set_new(info, figures[i].key, json_count(figures[i].value));
	for (size_t i = 0; trace->is_sampled && i < COUNT_OF(of_calls); i++)
		json_object_del(info, of_calls[i]);
	return info;
}

static void print_fact(FILE *out, const char *key, const json_t *value)
{
	bool is_time = text_ends_with(key, "_ns");
	char *title CLEANUP(free) = text_printable(key);
	char *text CLEANUP(free) =
		json_is_string(value) ? text_printable(json_string_value(value)) : json_text(value);

	if (is_time)
		title[strlen(title) - strlen("_ns")] = '\0';
	for (char *at = title; (at = strchr(at, '_'));)
		*at = ' ';
	fprintf(out, "%-16s: %s\n", title,
		is_time ? duration_text(json_number_value(value)).text : text);
}

int print_trace_info(FILE *out, struct trace *trace, enum format format, struct error *err)
{
	struct totals totals = {.first_ns = UINT64_MAX};
	int result = trace_each_event(trace, count_events, &totals, err);
	json_t *info CLEANUP(json_decref) = info_new(trace, &totals);
	const char *key;
	json_t *value;

	VEC_FREE(totals.is_called);
	if (result != 0)
		return -1;
	if (format == FORMAT_JSON)
		json_object_set(info, "gaps", trace->gaps);
	else
		json_object_del(info, "type");
	if (format != FORMAT_TEXT) {
		table_write_object(&(struct table_writer){.out = out, .format = format},
				   TAKE(info));
		return 0;
	}
	json_object_foreach (info, key, value)
		print_fact(out, key, value);
	for (size_t i = 0; i < json_array_size(trace->gaps); i++)
		if ((value = json_object_get(json_array_get(trace->gaps, i), "reason")))
			print_fact(out, "gap", value);
	return 0;
}
