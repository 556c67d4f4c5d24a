#include "view/latency/calls.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "elf/frame_text.h"
#include "view/latency/shares.h"
#include "view/objects.h"

static void print_safely(FILE *out, const char *before, const char *text, const char *after)
{
	char *printable CLEANUP(free) = text ? text_printable(text) : NULL;

	if (printable)
		fprintf(out, "%s%s%s", before, printable, after);
}

/* What looks like an address is shown as one. */
static void print_argument(FILE *out, const struct call_argument *argument)
{
	if (argument->kind == ARGUMENT_UNREAD)
		fputc('?', out);
	else if (argument->kind == ARGUMENT_FLOAT)
		fprintf(out, "%.9g", argument->number);
	else if (argument->bits >> 40 && !(argument->bits >> 48))
		fprintf(out, "%#" PRIx64, argument->bits);
	else if (argument->kind == ARGUMENT_SIGNED)
		fprintf(out, "%" PRId64, (int64_t)argument->bits);
	else
		fprintf(out, "%" PRIu64, argument->bits);
}

static void print_arguments(FILE *out, const struct call_report *call)
{
	static const char heading[] = "\n  args:   ";

	VEC_FOR (value, call->values) {
		const char *quote = value->is_text ? "\"" : "";

		print_safely(out, value == call->values.items ? heading : ", ", value->name, " = ");
		print_safely(out, quote, value->text ?: "?", quote);
	}
	for (size_t i = 0; call->values.count == 0 && i < call->arguments.count; i++) {
		fputs(i ? ", " : heading, out);
		print_argument(out, &call->arguments.items[i]);
	}
}

/* NULL if its time on and off the CPU is known, or if it is a future, which has polls instead. */
static const char *why_unsplit(const struct call_report *call)
{
	if (call->polls.count)
		return NULL;
	if (call->has_changed_threads)
		return call->off_cpu_ns == UNKNOWN_NS ? "the span changed threads" : NULL;
	if (call->was_suspended)
		return "the span was held across .await";
	return call->off_cpu_ns == UNKNOWN_NS ? "its thread was not sampled" : NULL;
}

static void print_split(FILE *out, const struct call_report *call)
{
	if (call->polls.count) {
		fprintf(out,
			"  time:   %s busy in %" PRIu64 " poll%s, of which the longest took %s\n",
			duration_text((double)call->polls.busy_ns).text, call->polls.count,
			call->polls.count == 1 ? "" : "s",
			duration_text((double)call->polls.longest_ns).text);
		return;
	}
	if (why_unsplit(call)) {
		fprintf(out, "  time:   unknown, since %s\n", why_unsplit(call));
		return;
	}
	fprintf(out, "  time:   %s on CPU, %s off",
		duration_text((double)call->duration_ns - (double)call->off_cpu_ns).text,
		duration_text((double)call->off_cpu_ns).text);
	if (call->waiting_ns != UNKNOWN_NS && call->off_cpu_ns > 0)
		fprintf(out, " (%s waiting for a CPU, %s blocked)",
			duration_text((double)call->waiting_ns).text,
			duration_text((double)(call->off_cpu_ns - call->waiting_ns)).text);
	fputc('\n', out);
}

size_t frames_to_fold(const string_list *stack, size_t at)
{
	enum { FEWEST_TO_FOLD = 3 };
	size_t foreign = 0;

	while (at > 0 && at + foreign < stack->count &&
	       frame_is_foreign(stack->items[at + foreign]))
		foreign++;
	return foreign < FEWEST_TO_FOLD ? 0 : foreign;
}

static void print_stack(FILE *out, const string_list *stack)
{
	for (size_t at = 0; at < stack->count; at++) {
		size_t folded = frames_to_fold(stack, at);

		fputs(at ? "          " : "  stack:  ", out);
		if (!folded) {
			print_safely(out, "", stack->items[at], "\n");
			continue;
		}
		fprintf(out, "(%zu frames of the runtime and libraries)\n", folded);
		at += folded - 1;
	}
}

void print_call(FILE *out, const struct call_report *call)
{
	fputs(call->is_stuck ? "stuck: " : "slow: ", out);
	print_safely(out, call->is_poll ? "a poll of " : "", call->span, "");
	print_safely(out, "[", call->label, "]");
	fprintf(out, " %s %s at %s, pid %u, tid %u", call->is_stuck ? "in flight for" : "took",
		duration_text((double)call->duration_ns).text,
		local_time_text(call->wall_ns, true).text, call->pid, call->tid);
	print_safely(out, " (", call->thread_name, ")");
	print_arguments(out, call);
	fputc('\n', out);
	if (call->is_stuck) {
		print_safely(out, "  thread: ", call->state ? call->state : "gone", "");
		print_safely(out, ", in ", call->wait_channel, "");
		fputs("\n\n", out);
		return;
	}
	for (size_t i = call->task.count; i-- > 0;)
		print_safely(out, i + 1 == call->task.count ? "  task:   " : " > ",
			     call->task.items[i], i ? "" : "\n");
	print_split(out, call);
	VEC_FOR (inner, call->inner) {
		print_safely(out, inner == call->inner.items ? "  inside: " : "          ",
			     inner->name, "");
		fprintf(out, ", %s in %" PRIu64 " %s\n", duration_text((double)inner->sum_ns).text,
			inner->count, inner->count == 1 ? "call" : "calls");
	}
	print_where(out, call);
	print_stack(out, &call->stack);
	if (call->is_stack_cut)
		fprintf(out, "%s(cut short)\n", call->stack.count ? "          " : "  stack:  ");
	fputc('\n', out);
}

void print_calls(FILE *out, const struct call_reports *calls)
{
	VEC_FOR (call, calls->list)
		print_call(out, call);
	if (calls->more_count)
		fprintf(out, "slow: %" PRIu64 " more, not shown (--slow-max)\n\n",
			calls->more_count);
	print_contrasts(out, calls);
}

/* Jansson has no unsigned integers, so one past 2^63 becomes a string. */
static json_t *argument_value(const struct call_argument *argument)
{
	if (argument->kind == ARGUMENT_UNREAD ||
	    (argument->kind == ARGUMENT_FLOAT && !isfinite(argument->number)))
		return json_null();
	if (argument->kind == ARGUMENT_FLOAT)
		return json_real(argument->number);
	if (argument->kind == ARGUMENT_UNSIGNED && argument->bits > INT64_MAX)
		return json_sprintf("%" PRIu64, argument->bits);
	return json_integer((json_int_t)argument->bits);
}

static json_t *known_ns(bool is_known, int64_t time_ns)
{
	return is_known ? json_integer(time_ns) : json_null();
}

static json_t *task_fields(const struct call_report *call)
{
	json_t *task = checked(json_array());
	bool is_future = call->polls.count > 0;

	for (size_t i = call->task.count; i-- > 0;)
		json_array_append_new(task, json_string(call->task.items[i]));
	return json_pack("{so sb ss? so so so}", "task", task, "is_poll", call->is_poll,
			 "why_unsplit", why_unsplit(call), "busy_ns",
			 known_ns(is_future, (int64_t)call->polls.busy_ns), "polls",
			 known_ns(is_future, (int64_t)call->polls.count), "max_poll_ns",
			 known_ns(is_future, (int64_t)call->polls.longest_ns));
}

static json_t *slow_fields(const struct call_report *call)
{
	json_t *stack = checked(json_array());
	json_t *inner = checked(json_array());
	bool knows_off = call->off_cpu_ns != UNKNOWN_NS;
	bool knows_waiting = call->waiting_ns != UNKNOWN_NS;

	VEC_FOR (frame, call->stack)
		json_array_append_new(stack, json_string(*frame));
	VEC_FOR (span, call->inner)
		json_array_append_new(inner, json_pack("{ss so so}", "span", span->name, "count",
						       json_count(span->count), "sum_ns",
						       json_count(span->sum_ns)));
	return json_pack("{so so so so so sb so so}", "on_cpu_ns",
			 known_ns(knows_off, (int64_t)call->duration_ns - call->off_cpu_ns),
			 "off_cpu_ns", known_ns(knows_off, call->off_cpu_ns), "waiting_ns",
			 known_ns(knows_waiting, call->waiting_ns), "blocked_ns",
			 known_ns(knows_waiting, call->off_cpu_ns - call->waiting_ns), "stack",
			 stack, "is_stack_cut", call->is_stack_cut, "inner", inner, "where",
			 where_array_new(&call->where));
}

json_t *call_object_new(const struct call_report *call)
{
	json_t *arguments = checked(json_array());
	json_t *values = checked(json_object());

	VEC_FOR (argument, call->arguments)
		json_array_append_new(arguments, argument_value(argument));

	VEC_FOR (value, call->values)
		json_object_set_new(values, value->name,
				    value->text ? json_string(value->text) : json_null());

	json_t *object = checked(json_pack(
		"{ss ss ss ss? so sI sI ss? so}", "type", call->is_stuck ? "stuck" : "slow", "time",
		utc_time_text(call->wall_ns).text, "span", call->span, "label", call->label,
		call->is_stuck ? "age_ns" : "duration_ns", json_count(call->duration_ns), "pid",
		(json_int_t)call->pid, "tid", (json_int_t)call->tid, "comm", call->thread_name,
		"args", arguments));

	json_object_update_new(object, call->is_stuck ? json_pack("{ss? ss?}", "state", call->state,
								  "wchan", call->wait_channel)
						      : slow_fields(call));
	if (!call->is_stuck)
		json_object_update_new(object, task_fields(call));
	json_object_set_new(object, "values", values);
	return object;
}

void print_call_objects(FILE *out, const struct call_reports *calls)
{
	VEC_FOR (call, calls->list)
		json_print_line(out, call_object_new(call));
	if (calls->more_count)
		json_print_line(out, json_pack("{ss so}", "type", "slow_omitted", "count",
					       json_count(calls->more_count)));
	VEC_FOR (contrast, calls->contrasts)
		json_print_line(out, contrast_object_new(contrast));
}
