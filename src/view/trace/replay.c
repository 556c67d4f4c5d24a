/* Every call on a line or two, in the layout of uftrace's replay. */
#include <sys/param.h>

#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"
#include "view/trace/value_text.h"

enum { MAX_INDENT_LEVELS = 1024 };

struct replay {
	struct printer printer;
	struct trace *trace;
	struct escaped_names names;
	/* The middle column, for the thread of the last line. */
	uint32_t thread;
	char column[24];
	size_t column_length;
};

static void begin_line(struct replay *replay, const struct event *timed, uint32_t depth)
{
	size_t indent = 2 * MIN(depth, MAX_INDENT_LEVELS);
	struct printer *printer = &replay->printer;

	*printer_take(printer, 1) = ' ';
	if (timed)
		print_duration(printer, timed->duration_ns, replay->trace->counts_ticks);
	else
		memset(printer_take(printer, DURATION_COLUMNS), ' ', DURATION_COLUMNS);
	print_bytes(printer, replay->column, replay->column_length);
	memset(printer_take(printer, indent), ' ', indent);
}

static void print_odd_event(struct replay *replay, const struct event *event)
{
	struct printer *printer = &replay->printer;

	begin_line(replay, event->kind == EVENT_DETACHED ? event : NULL, event->depth);
	print_text(printer, "/* ");
	if (event->kind == EVENT_LOST) {
		print_number(printer, event->duration_ns, 0, ' ');
		print_text(printer, " events lost");
	} else {
		print_name(printer, &replay->names, event->name);
		if (event->values && event->values->size > 0) {
			print_arguments(printer, event->values);
			print_result(printer, event->values);
		}
	}
	print_text(printer, event->kind == EVENT_DETACHED
				    ? " ends; it began elsewhere or overlapped others */\n"
				    : " */\n");
}

static size_t print_event(void *context, uint32_t thread, const struct event *event,
			  const struct event *next)
{
	static const char *const endings[] = {
		[EVENT_EXIT] = " */\n",
		[EVENT_UNWOUND] = ": unwound */\n",
		[EVENT_UNFINISHED] = ": unfinished */\n",
		[EVENT_WITHDRAWN] = ": ends elsewhere */\n",
	};
	struct replay *replay = context;
	struct printer *printer = &replay->printer;
	bool is_leaf = event->kind == EVENT_ENTER && next && next->kind == EVENT_EXIT;

	if (thread != replay->thread || !replay->column_length) {
		replay->thread = thread;
		replay->column_length = (size_t)sprintf(replay->column, " [%6u] | ",
							replay->trace->threads.items[thread].tid);
	}
	if (event->kind == EVENT_ENTER) {
		begin_line(replay, is_leaf ? next : NULL, event->depth);
		print_name(printer, &replay->names, event->name);
		if (replay->trace->has_values)
			print_arguments(printer, event->values);
		else
			print_text(printer, "()");
		if (is_leaf && next->values)
			print_result(printer, next->values);
		if (is_leaf)
			print_text(printer, ";\n");
		else
			print_text(printer, " {\n");
	} else if (event_closes_call(event)) {
		begin_line(replay, event->kind == EVENT_WITHDRAWN ? NULL : event, event->depth);
		print_text(printer, "}");
		if (event->values) {
			print_result(printer, event->values);
			print_text(printer, ";");
		}
		print_text(printer, " /* ");
		print_name(printer, &replay->names, event->name);
		print_text(printer, endings[event->kind]);
	} else {
		print_odd_event(replay, event);
	}
	return ferror_unlocked(printer->out) ? 0 : 1 + is_leaf;
}

int print_replay(FILE *out, struct trace *trace, struct error *err)
{
	struct replay replay = {.printer.out = out,
				.trace = trace,
				.names = {.names = &trace->names, .escape = text_printable}};

	trace->reads_values = trace->has_values;
	print_text(&replay.printer, "# DURATION     TID     FUNCTION\n");

	int result = trace_each_in_time(trace, print_event, &replay, err);

	printer_flush(&replay.printer);
	escaped_names_free(&replay.names);
	return result;
}
