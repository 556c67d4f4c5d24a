/* What both engines do with a tracked call. */
#pragma once

#include "core/tracking_abi.h"
#include "core/values.h"

/* The file that includes this defines these, and the hooks of hooks.h. */
SHARED struct tracked_call *find_call(const struct call_key *key);
/* The latest call of the hit's thread that is still open. NULL if the engine keeps none. */
SHARED struct call_key *innermost_call(struct hit *hit);
SHARED bool has_changed_threads(struct hit *hit, const struct tracked_call *call);
SHARED void send_slow_call(struct hit *hit, const struct tracked_call *call, uint32_t series,
			   uint64_t elapsed, enum ending ending);
SHARED void send_picked_call(const struct picked_call *call);

/* Its place may have been another call's. */
SHARED void clear_details(struct tracked_call *call)
{
	call->unread_arguments = 0;
	call->has_label = false;
	call->value_count = 0;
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

SHARED bool keeps_values(const struct site_spec *site)
{
	return site->values.specs[VALUE_OF_OWN_LABEL].form ||
	       site->values.specs[VALUE_OF_KEPT].form;
}

/* The call's label is room to work in, until it is read itself. */
SHARED void read_call_values(struct hit *hit, const struct site_spec *site,
			     struct tracked_call *call)
{
	for (uint32_t i = 0; i < MAX_KEPT_VALUES && site->values.specs[VALUE_OF_KEPT + i].form;
	     i++) {
		keep_value(hit, site, i, &call->values[i], &call->label);
		call->value_count = (uint8_t)(i + 1);
	}
	call->has_label = hit_read_value(hit, site, VALUE_OF_OWN_LABEL, &call->label) == READ_OK;
}

SHARED bool was_suspended(struct hit *hit, const struct tracked_call *call, enum ending ending)
{
	uint64_t poll_time = latest_poll_time(hit_polls(hit, false));

	return ending != ENDS_POLL && (ending == ENDS_FUTURE || call->poll_time != poll_time ||
				       (ending == ENDS_HELD && !poll_time));
}

/* All that the engines know alike, but for the call itself. */
SHARED void describe_end(struct hit *hit, const struct tracked_call *call, uint32_t series,
			 uint64_t elapsed, enum ending ending, struct slow_event *event)
{
	struct poll_stack *polls = hit_polls(hit, false);

	event->end_ns = ending == ENDS_FUTURE ? hit_now(hit) : call->key.start_ns + elapsed;
	event->duration_ns = hit_to_ns(hit, elapsed);
	event->series = series;
	event->ending = ending;
	event->was_suspended = was_suspended(hit, call, ending);
	event->has_changed_threads = has_changed_threads(hit, call);
	for (uint32_t i = 0; i < TASK_SPANS; i++)
		event->task[i] = polls && i < polls->depth
					 ? open_poll_at(polls, polls->depth - 1 - i)->future.series
					 : MAX_SERIES;
}

VERIFIED_ONCE int add_inner_calls(struct tracked_call *outer, uint32_t series, uint32_t count,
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
	return 0;
}

VERIFIED_ONCE int credit_outer_call(const struct tracked_call *call, uint32_t series,
				    uint64_t duration_ns, bool owns_inner)
{
	if (!call || !call->outer.start_ns)
		return 0;

	struct call_key key = call->outer;
	struct tracked_call *outer = find_call(&key);

	if (!outer)
		return 0;
	add_inner_calls(outer, series, 1, duration_ns);
	for (uint32_t i = 0; owns_inner && i < INNER_SERIES && call->inner[i].count > 0; i++)
		add_inner_calls(outer, call->inner[i].series, call->inner[i].count,
				call->inner[i].sum_ns);
	return 0;
}

/* The choice is by its start, and so blind to what it did. */
VERIFIED_ONCE int pick_call(const struct tracked_call *call, const struct slow_rule *rule,
			    uint32_t span, uint64_t elapsed, uint64_t duration_ns)
{
	if (!call || !rule)
		return 0;

	bool is_slow = duration_ns > LOAD_ONCE(rule->threshold_ns);
	uint32_t one_in =
		is_slow ? LOAD_ONCE(rule->pick_one_in[1]) : LOAD_ONCE(rule->pick_one_in[0]);

	if (one_in && !(hash_mix(0, call->key.start_ns) >> 32 & (one_in - 1)))
		send_picked_call(&(struct picked_call){call->key.start_ns + elapsed, duration_ns,
						       call->pid, call->tid, span, one_in,
						       is_slow});
	return 0;
}

SHARED const struct slow_rule *rule_of_span(const struct slow_control *control, uint64_t span)
{
	OPAQUE(span);
	return &control->rules[span < MAX_RULED_SPANS ? span : MAX_RULED_SPANS];
}

/*
 * For --slow, at the end of a call. `call` is NULL if there was no room to keep it. On Linux 6.1
 * its BPF frame must stay within 32 bytes, which `make test-kernels` checks.
 */
SHARED void judge_call(struct hit *hit, struct slow_control *control,
		       const struct tracked_call *call, uint32_t span, uint32_t series,
		       uint64_t elapsed, enum ending ending)
{
	const struct slow_rule *rule = rule_of_span(control, span);
	uint64_t duration_ns = hit_to_ns(hit, elapsed);
	bool is_suspended = call && was_suspended(hit, call, ending);
	/* A guard that has waited is not busy for long, and what ran inside was another task's. */
	bool is_waiting_guard = is_suspended && ending != ENDS_FUTURE;
	bool is_slow = duration_ns > LOAD_ONCE(rule->threshold_ns) &&
		       (hit_settings(hit)->timed == TIMED_WALL || !is_waiting_guard);

	if (is_slow) {
		__sync_fetch_and_add(&control->slow_count, 1);
		if (!call)
			__sync_fetch_and_add(&control->untracked_count, 1);
		else if (duration_ns > LOAD_ONCE(control->floor_ns))
			send_slow_call(hit, call, series, elapsed, ending);
	}
	if (!call || (has_changed_threads(hit, call) && !is_suspended))
		return;
	if (!is_suspended)
		pick_call(call, rule, span, elapsed, duration_ns);
	credit_outer_call(call, series, duration_ns, !is_waiting_guard);

	struct call_key *innermost = innermost_call(hit);

	if (innermost && (!is_suspended || (is_waiting_guard && is_call_of(call, innermost))))
		*innermost = call->outer;
}

SHARED void add_poll_to_future(struct hit *hit, const struct open_poll *poll, uint64_t elapsed)
{
	struct call_key key = key_of_frame(&poll->future);
	struct tracked_call *future = key.start_ns ? find_call(&key) : NULL;
	uint64_t duration_ns = hit_to_ns(hit, elapsed);

	if (!future)
		return;
	future->polls.count++;
	future->polls.busy_ns += duration_ns;
	if (duration_ns < future->polls.longest_ns)
		return;
	future->polls.longest_tid = hit_tid(hit);
	future->polls.longest_ns = duration_ns;
	future->polls.longest_start = poll->start_time;
}
