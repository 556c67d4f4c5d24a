/* What both engines do with a tracked call. */
#pragma once

#include "core/tracking_abi.h"
#include "core/values.h"

/* Its place may have been another call's. */
SHARED void clear_details(struct tracked_call *call)
{
	call->unread_arguments = 0;
	call->has_label = false;
	call->forms[0] = (struct argument_form){0};
	call->polls = (struct tracked_polls){0};
	for (uint32_t i = 0; i < INNER_SERIES; i++)
		call->inner[i] = (struct inner_calls){0};
}

SHARED void read_call_arguments(struct hit *hit, const struct site_spec *site,
				struct tracked_call *call)
{
	for (uint32_t i = 0; i < MAX_ARGUMENTS; i++) {
		const struct arg_spec *arg = &site->arguments[i];

		call->forms[i] =
			(struct argument_form){arg->size_bytes, arg->is_signed, arg->is_float};
		if (!arg->size_bytes)
			break;
		if (!read_argument(hit, arg, &call->arguments[i]))
			call->unread_arguments |= 1U << i;
	}
}

SHARED void read_call_label(struct hit *hit, const struct site_spec *site,
			    struct tracked_call *call)
{
	uint64_t address;

	if (read_argument(hit, &site->own_label.arg, &address))
		call->has_label =
			read_text(hit, &site->own_label, address, &call->label) == READ_OK;
}

SHARED void add_to_inner(struct tracked_call *outer, uint32_t series, uint32_t count,
			 uint64_t sum_ns)
{
	for (uint32_t i = 0; outer && i < INNER_SERIES; i++) {
		struct inner_calls *inner = &outer->inner[i];

		if (inner->count > 0 && inner->series != series && i < INNER_SERIES - 1)
			continue;
		inner->series = inner->count > 0 && inner->series != series ? MAX_SERIES : series;
		inner->count += count;
		inner->sum_ns += sum_ns;
		break;
	}
}

SHARED bool was_suspended(const struct tracked_call *call, struct poll_stack *polls,
			  enum ending ending)
{
	uint64_t poll_time = latest_poll_time(polls);

	return ending != ENDS_POLL && (ending == ENDS_FUTURE || call->poll_time != poll_time ||
				       (ending == ENDS_HELD && !poll_time));
}

/* A guard that has waited is neither a long poll nor busy for long. */
SHARED bool can_be_slow(enum timed timed, enum ending ending, bool is_suspended)
{
	return timed == TIMED_WALL || ending == ENDS_FUTURE || !is_suspended;
}

/* Whether its end makes the call around it the thread's innermost again. */
SHARED bool uncovers_outer(const struct tracked_call *call, const struct call_key *innermost,
			   bool is_suspended, bool is_future)
{
	return !is_suspended || (!is_future && is_call_of(call, innermost));
}

/* What ran inside a guard while it waited was some other task's. */
SHARED bool owns_inner_calls(bool is_suspended, bool is_future)
{
	return !is_suspended || is_future;
}

SHARED void add_to_polls(struct tracked_polls *polls, uint64_t start, uint64_t duration_ns,
			 uint32_t tid)
{
	polls->count++;
	polls->busy_ns += duration_ns;
	if (duration_ns < polls->longest_ns)
		return;
	polls->longest_tid = tid;
	polls->longest_ns = duration_ns;
	polls->longest_start = start;
}

SHARED void describe_task(struct slow_event *event, struct poll_stack *polls)
{
	for (uint32_t i = 0; i < TASK_SPANS; i++)
		event->task[i] = polls && i < polls->depth
					 ? open_poll_at(polls, polls->depth - 1 - i)->future.series
					 : MAX_SERIES;
}

SHARED const struct slow_rule *rule_of_span(const struct slow_control *control, uint64_t span)
{
	OPAQUE(span);
	return &control->rules[span < MAX_RULED_SPANS ? span : MAX_RULED_SPANS];
}

/* 0 unless the call is picked. The choice is by its start, and so blind to what it did. */
SHARED uint32_t pick_weight(const struct slow_rule *rule, bool is_slow, uint64_t start_time)
{
	uint32_t one_in =
		is_slow ? LOAD_ONCE(rule->pick_one_in[1]) : LOAD_ONCE(rule->pick_one_in[0]);

	return hash_mix(0, start_time) >> 32 & (one_in - 1) ? 0 : one_in;
}
