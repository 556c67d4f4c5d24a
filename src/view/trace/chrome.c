/*
 * The Trace Event JSON of chrome://tracing and Perfetto. Times are in microseconds from the first
 * event.
 *
 * The format has no depths: a viewer sorts by start, then the longest first, then by the order in
 * the file, and a call is over at the time at which it ends. So of calls with the same times the
 * outermost is written first, and whatever took no time is given a nanosecond.
 */
#include <inttypes.h>
#include <sys/param.h>

#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"
#include "view/trace/value_text.h"

/* Perfetto would draw a deeper call at the top. */
enum { MOST_LEVELS = 512 };

struct open_call {
	uint64_t start_ns;
	/* Set once it has ended, while it waits for a caller with the same times. */
	uint32_t name;
	enum event_kind ending;
	/* Copies, until it is printed. */
	struct call_values *arguments;
	struct call_values *result;
};

struct timeline {
	struct printer printer;
	struct trace *trace;
	struct escaped_names names;
	uint64_t first_ns;
	uint64_t detached_count;
	uint32_t thread;
	/* The earliest time of the thread's next event. */
	uint64_t now_ns;
	/* By depth. Those from `depth` up to `held_depth` have the same times, and ended now. */
	struct open_call calls[MOST_LEVELS];
	uint32_t depth;
	uint32_t held_depth;
	bool is_too_deep;
	/* The start of each event of the current thread. */
	char opening[64];
	size_t opening_length;
};

static inline void open_event(struct timeline *timeline, uint64_t time_ns)
{
	print_bytes(&timeline->printer, timeline->opening, timeline->opening_length);
	print_thousandths(&timeline->printer, time_ns - MIN(time_ns, timeline->first_ns), 0);
	print_text(&timeline->printer, ",\"name\":");
}

/* As a pair of async events, which get a track of their own. */
static void print_detached(struct timeline *timeline, const struct event *event)
{
	timeline->detached_count++;
	for (int is_end = 0; is_end < 2; is_end++) {
		open_event(timeline,
			   is_end ? event->time_ns + !event->duration_ns
				  : event->time_ns - MIN(event->duration_ns, event->time_ns));
		print_name(&timeline->printer, &timeline->names, event->name);
		print_text(&timeline->printer, is_end ? ",\"ph\":\"e\"" : ",\"ph\":\"b\"");
		print_text(&timeline->printer, ",\"cat\":\"span\",\"id\":");
		print_number(&timeline->printer, timeline->detached_count, 0, ' ');
		if (!is_end)
			print_timeline_args(&timeline->printer, event->values, event->values, NULL);
		print_text(&timeline->printer, "}");
	}
}

static inline void print_call(struct timeline *timeline, const struct open_call *call)
{
	static const char *const endings[] = {
		[EVENT_UNWOUND] = "unwound", [EVENT_UNFINISHED] = "unfinished"};
	struct printer *printer = &timeline->printer;

	open_event(timeline, call->start_ns);
	print_name(printer, &timeline->names, call->name);
	print_text(printer, ",\"ph\":\"X\",\"dur\":");
	print_thousandths(printer, timeline->now_ns - call->start_ns, 0);
	if (call->ending != EVENT_EXIT || timeline->trace->has_values)
		print_timeline_args(printer, call->arguments, call->result, endings[call->ending]);
	print_text(printer, "}");
}

static void free_values(struct open_call *call)
{
	free(TAKE(call->arguments));
	free(TAKE(call->result));
}

static void print_held_calls(struct timeline *timeline)
{
	for (uint32_t depth = timeline->depth; depth < timeline->held_depth; depth++) {
		struct open_call *call = &timeline->calls[depth];

		if (call->ending != EVENT_WITHDRAWN)
			print_call(timeline, call);
		if (timeline->trace->has_values)
			free_values(call);
	}
	timeline->held_depth = 0;
}

static void end_call(struct timeline *timeline, const struct event *event)
{
	struct open_call *call = &timeline->calls[timeline->depth - 1];

	if (timeline->held_depth &&
	    (event->time_ns > timeline->now_ns || call[1].start_ns != call->start_ns))
		print_held_calls(timeline);
	timeline->now_ns = MAX(MAX(timeline->now_ns, event->time_ns), call->start_ns + 1);
	timeline->held_depth = timeline->held_depth ?: timeline->depth;
	timeline->depth--;
	call->name = event->name;
	call->ending = event->kind;
	if (event->values)
		call->result = call_values_copy(event->values);
}

static void print_instant(struct timeline *timeline, const struct event *event)
{
	open_event(timeline, timeline->now_ns++);
	if (event->kind == EVENT_LOST)
		print_text(&timeline->printer, "\"events lost\"");
	else
		print_name(&timeline->printer, &timeline->names, event->name);
	print_text(&timeline->printer, ",\"ph\":\"i\",\"s\":\"t\"");
	print_timeline_args(&timeline->printer, event->values, NULL, NULL);
	print_text(&timeline->printer, "}");
}

static void begin_thread(struct timeline *timeline, uint32_t number)
{
	const struct trace_thread *thread = &timeline->trace->threads.items[number];

	print_held_calls(timeline);
	timeline->thread = number;
	timeline->now_ns = timeline->first_ns;
	timeline->opening_length = (size_t)sprintf(
		timeline->opening, ",\n{\"pid\":%u,\"tid\":%u,\"ts\":", thread->pid, thread->tid);
}

static bool print_events(void *context, uint32_t thread, const struct event *events, size_t count)
{
	struct timeline *timeline = context;

	if (thread != timeline->thread)
		begin_thread(timeline, thread);
	for (const struct event *event = events; event < events + count; event++) {
		if (event->depth >= MOST_LEVELS && event->kind != EVENT_DETACHED) {
			timeline->is_too_deep = true;
			continue;
		}
		if (event_closes_call(event)) {
			end_call(timeline, event);
			continue;
		}
		if (timeline->held_depth)
			print_held_calls(timeline);
		timeline->now_ns = MAX(timeline->now_ns, event->time_ns);
		if (event->kind == EVENT_ENTER) {
			if (event->values)
				timeline->calls[timeline->depth].arguments =
					call_values_copy(event->values);
			timeline->calls[timeline->depth++].start_ns = timeline->now_ns;
		} else if (event->kind == EVENT_DETACHED) {
			print_detached(timeline, event);
		} else {
			print_instant(timeline, event);
		}
	}
	return !ferror(timeline->printer.out);
}

static void print_label(FILE *out, const char *before, const char *kind,
			const struct trace_thread *thread, const char *label)
{
	char *quoted CLEANUP(free) = json_quoted(label);

	fprintf(out,
		"%s\n{\"pid\":%u,\"tid\":%u,\"ph\":\"M\",\"name\":\"%s\",\"args\":{\"name\":%s}}",
		before, thread->pid, thread->tid, kind, quoted);
}

int print_chrome_trace(FILE *out, struct trace *trace, struct error *err)
{
	struct timeline timeline = {
		.printer.out = out,
		.trace = trace,
		.names = {.names = &trace->names, .escape = json_quoted},
		.first_ns = UINT64_MAX,
		.thread = UINT32_MAX,
	};
	json_t *start = json_object_get(trace->facts, "start_ns");

	trace->reads_values = trace->has_values;
	fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", out);
	print_label(out, "", "process_name",
		    trace->threads.count ? trace->threads.items : &(struct trace_thread){0},
		    trace_title(trace));
	VEC_FOR (thread, trace->threads) {
		timeline.first_ns = MIN(timeline.first_ns,
					thread->first_ns ? thread->first_ns : timeline.first_ns);
		if (thread->name)
			print_label(out, ",", "thread_name", thread, thread->name);
	}
	/* A detached span can begin before any thread's first event. */
	if (start || timeline.first_ns == UINT64_MAX ||
	    strcmp(trace->ops->format, "measureme") == 0)
		timeline.first_ns = MIN(timeline.first_ns, (uint64_t)json_integer_value(start));

	int result = trace_each_event(trace, print_events, &timeline, err);

	print_held_calls(&timeline);
	while (timeline.depth > 0)
		free_values(&timeline.calls[--timeline.depth]);
	if (timeline.is_too_deep)
		warn_user(
			trace->options.messages,
			"Perfetto nests %d levels, so deeper calls are shown as time of their caller",
			MOST_LEVELS);
	print_text(&timeline.printer, "\n]}\n");
	printer_flush(&timeline.printer);
	escaped_names_free(&timeline.names);
	return result;
}

/* Perfetto reads a trace in a browser's tab, which has 2 GB for the text and its tables. */
enum { MOST_MB_TO_OPEN = 500, USUAL_EVENT_BYTES = 68, DECADES = 12 };

struct scales {
	const struct name_table *names;
	VEC(size_t) name_bytes;
	/* Of the events that last at least 1 ns, 10 ns and so on, but not ten times that. */
	uint64_t bytes[DECADES];
	/* By depth: those of the open calls' arguments. */
	VEC(size_t) argument_bytes;
};

static bool weigh_events(void *context, uint32_t thread, const struct event *events, size_t count)
{
	struct scales *scales = context;

	for (size_t i = scales->name_bytes.count; i < scales->names->texts.count; i++)
		*VEC_ADD(scales->name_bytes) = strlen(scales->names->texts.items[i]);
	for (const struct event *event = events; event < events + count; event++) {
		/* JSON has quotes and more around each name and text. */
		size_t value_bytes = event->values ? 2 * (size_t)event->values->size : 0;
		size_t decade = 0;

		if (event->kind == EVENT_ENTER && value_bytes)
			*VEC_REACH(scales->argument_bytes, event->depth) = value_bytes;
		if (event_closes_call(event) && event->depth < scales->argument_bytes.count)
			value_bytes += TAKE_LEAVING(scales->argument_bytes.items[event->depth], 0);
		if (event->kind == EVENT_ENTER || event->kind == EVENT_LOST)
			continue;
		for (uint64_t ns = 10; ns <= event->duration_ns && decade < DECADES - 1; ns *= 10)
			decade++;
		scales->bytes[decade] +=
			USUAL_EVENT_BYTES + scales->name_bytes.items[event->name] + value_bytes;
	}
	return true;
}

int weigh_chrome_trace(struct trace *trace, struct error *err)
{
	struct messages *messages = trace->options.messages;
	struct scales scales = {.names = &trace->names};
	size_t fitting = 0;

	/* The second reading has the same warnings. */
	messages->is_quiet = true;
	trace->reads_values = trace->has_values;

	int result = trace_each_event(trace, weigh_events, &scales, err);

	messages->is_quiet = false;
	VEC_FREE(scales.name_bytes);
	VEC_FREE(scales.argument_bytes);
	for (size_t decade = DECADES - 1; decade-- > 0;) {
		scales.bytes[decade] += scales.bytes[decade + 1];
		if (!fitting && scales.bytes[decade] / 1000000 >= MOST_MB_TO_OPEN)
			fitting = decade + 1;
	}
	if (result == 0 && fitting)
		warn_user(
			messages,
			"the timeline will take about %" PRIu64
			" MB, which is more than Perfetto is sure to open; -t %.*s%s leaves about %" PRIu64
			" MB",
			*scales.bytes / 1000000, (int)(fitting % 3 + 1), "100",
			(const char *[]){"ns", "us", "ms", "s"}[fitting / 3],
			scales.bytes[fitting] / 1000000 + 1);
	return result;
}
