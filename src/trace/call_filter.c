#include "trace/call_filter.h"

#include <sys/param.h>

#include "call_plan.h"

struct filtered_call {
	uint64_t start_ns;
	uint32_t name;
	/* The depth at which its callees are shown, and how many levels of them may be. */
	uint32_t inner_depth;
	uint32_t levels_left;
	bool is_shown;
	bool is_muted;
};

bool filter_rules_are_empty(const struct filter_rules *rules)
{
	return !rules->only_under.count && !rules->not_under.count && !rules->depth_limit &&
	       !rules->shortest_ns;
}

unsigned filter_rules_marks_of(struct filter_rules *rules, const char *name)
{
	return (pattern_list_try(&rules->only_under, name) ? MARK_SCOPE : 0) |
	       (pattern_list_try(&rules->not_under, name) ? MARK_MUTE : 0);
}

void filter_rules_learn(struct filter_rules *rules, const struct name_table *names)
{
	while (rules->marks.count < names->texts.count) {
		unsigned marks =
			filter_rules_marks_of(rules, names->texts.items[rules->marks.count]);

		*VEC_ADD(rules->marks) = (uint8_t)marks;
	}
}

int filter_rules_check(const struct filter_rules *rules, const char *place, const char *advice,
		       struct error *err)
{
	if (pattern_list_check(&rules->only_under, place, advice, err) != 0)
		return -1;
	return pattern_list_check(&rules->not_under, place, advice, err);
}

void filter_rules_free(struct filter_rules *rules)
{
	pattern_list_free(&rules->only_under);
	pattern_list_free(&rules->not_under);
	VEC_FREE(rules->marks);
}

static inline struct filtered_call judge(const struct call_filter *filter, uint32_t name)
{
	const struct filter_rules *rules = filter->rules;
	uint32_t all_levels = rules->depth_limit ? rules->depth_limit : UINT32_MAX;
	struct filtered_call call = {.levels_left = rules->only_under.count ? 0 : all_levels};
	unsigned marks = rules->marks.items[name];

	if (filter->calls.count > 0)
		call = *VEC_LAST(filter->calls);
	call.start_ns = filter->latest_ns;
	call.name = name;
	call.is_muted |= (marks & MARK_MUTE) != 0;
	if (marks & MARK_SCOPE)
		call.levels_left = all_levels;
	call.is_shown = !call.is_muted && call.levels_left > 0;
	call.levels_left -= call.is_shown;
	call.inner_depth += call.is_shown;
	return call;
}

static inline void announce(struct call_filter *filter, event_list *passed)
{
	for (; filter->announced < filter->calls.count; filter->announced++) {
		const struct filtered_call *call = &filter->calls.items[filter->announced];

		if (call->is_shown)
			*VEC_PUSH(*passed) = (struct event){call->start_ns, 0, call->name,
							    EVENT_ENTER, call->inner_depth - 1};
	}
}

static inline void enter(struct call_filter *filter, uint32_t name, event_list *passed)
{
	if (filter->calls.count == MAX_CALL_DEPTH) {
		filter->excess_depth++;
		return;
	}

	struct filtered_call call = judge(filter, name);

	*VEC_PUSH(filter->calls) = call;
	if (!filter->rules->shortest_ns)
		announce(filter, passed);
}

static inline void leave(struct call_filter *filter, enum event_kind kind, event_list *passed)
{
	if (filter->excess_depth > 0 || filter->calls.count == 0) {
		filter->excess_depth -= filter->excess_depth > 0;
		return;
	}

	const struct filtered_call *call = VEC_LAST(filter->calls);
	uint64_t duration_ns = filter->latest_ns - call->start_ns;

	if (call->is_shown && (duration_ns >= filter->rules->shortest_ns ||
			       filter->announced == filter->calls.count)) {
		announce(filter, passed);
		*VEC_PUSH(*passed) = (struct event){filter->latest_ns, duration_ns, call->name,
						    kind, call->inner_depth - 1};
	}
	filter->calls.count--;
	filter->announced = MIN(filter->announced, filter->calls.count);
}

static void pass_lone_event(struct call_filter *filter, struct event event, event_list *passed)
{
	if (event.kind != EVENT_LOST &&
	    (!judge(filter, event.name).is_shown || event.duration_ns < filter->rules->shortest_ns))
		return;
	announce(filter, passed);
	event.time_ns = filter->latest_ns;
	event.depth = filter->calls.count ? VEC_LAST(filter->calls)->inner_depth : 0;
	*VEC_PUSH(*passed) = event;
}

void call_filter_run(struct call_filter *filter, const struct event *events, size_t count,
		     event_list *passed)
{
	for (const struct event *event = events; event < events + count; event++) {
		filter->latest_ns = MAX(filter->latest_ns, event->time_ns);
		if (event->kind == EVENT_ENTER)
			enter(filter, event->name, passed);
		else if (event_closes_call(event))
			leave(filter, event->kind, passed);
		else
			pass_lone_event(filter, *event, passed);
	}
}

void call_filter_finish(struct call_filter *filter, event_list *passed)
{
	filter->excess_depth = 0;
	while (filter->calls.count > 0)
		leave(filter, EVENT_UNFINISHED, passed);
}

void call_filter_free(struct call_filter *filter)
{
	VEC_FREE(filter->calls);
}
