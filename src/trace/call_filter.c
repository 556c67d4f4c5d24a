#include "trace/call_filter.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "core/patch_file.h"

struct filtered_call {
	uint64_t start_ns;
	uint32_t name;
	/* The depth at which its callees are shown, and how many levels of them may be. */
	uint32_t inner_depth;
	uint32_t levels_left;
	bool is_shown;
	bool is_muted;
	/* Set only until it is announced. */
	struct call_values *arguments;
};

char *filter_rules_text(const struct filter_rules *rules)
{
	char *text = NULL;
	size_t size;
	FILE *out = checked(open_memstream(&text, &size));

	VEC_FOR (pattern, rules->only_under)
		fprintf(out, " -F %s", pattern->text);
	VEC_FOR (pattern, rules->not_under)
		fprintf(out, " -N %s", pattern->text);
	if (rules->depth_limit)
		fprintf(out, " -D %u", rules->depth_limit);
	if (rules->shortest_ns)
		fprintf(out, " -t %" PRIu64 "ns", rules->shortest_ns);
	fclose(out);

	char *whole CLEANUP(free) = checked(text);

	return copy_string(*whole ? whole + 1 : "none");
}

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

/* `outer` is the open call around it, or NULL. */
static inline void judge(const struct filter_rules *rules, const struct filtered_call *outer,
			 uint32_t name, struct filtered_call *call)
{
	uint32_t all_levels = rules->depth_limit ? rules->depth_limit : UINT32_MAX;
	uint32_t levels_left = rules->only_under.count ? 0 : all_levels;
	unsigned marks = rules->marks.items[name];
	bool is_muted = (marks & MARK_MUTE) || (outer && outer->is_muted);

	if (outer)
		levels_left = outer->levels_left;
	if (marks & MARK_SCOPE)
		levels_left = all_levels;

	bool is_shown = !is_muted && levels_left > 0;

	call->name = name;
	call->is_muted = is_muted;
	call->is_shown = is_shown;
	call->levels_left = levels_left - is_shown;
	call->inner_depth = (outer ? outer->inner_depth : 0) + is_shown;
}

static inline void announce(struct call_filter *filter, event_list *passed)
{
	for (; filter->announced < filter->calls.count; filter->announced++) {
		struct filtered_call *call = &filter->calls.items[filter->announced];

		if (!call->is_shown)
			continue;
		event_set(VEC_PUSH(*passed), EVENT_ENTER, call->start_ns, call->name, 0,
			  call->inner_depth - 1);
		VEC_LAST(*passed)->values = TAKE(call->arguments);
	}
}

/* These three take the values out of the event, unless they leave it out. */
static inline void enter(struct call_filter *filter, struct event *event, event_list *passed)
{
	if (filter->calls.count == MAX_CALL_DEPTH) {
		filter->excess_depth++;
		return;
	}

	struct filtered_call *call = VEC_PUSH(filter->calls);

	judge(filter->rules, filter->calls.count > 1 ? call - 1 : NULL, event->name, call);
	call->arguments = call->is_shown ? TAKE(event->values) : NULL;
	call->start_ns = filter->latest_ns;
	if (!filter->rules->shortest_ns)
		announce(filter, passed);
}

static inline void leave(struct call_filter *filter, struct event *event, event_list *passed)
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
		event_set(VEC_PUSH(*passed), event->kind, filter->latest_ns, call->name,
			  duration_ns, call->inner_depth - 1);
		VEC_LAST(*passed)->values = TAKE(event->values);
	} else if (call->arguments) {
		free(call->arguments);
	}
	filter->calls.count--;
	filter->announced = MIN(filter->announced, filter->calls.count);
}

static void pass_lone_event(struct call_filter *filter, struct event *event, event_list *passed)
{
	const struct filtered_call *outer = filter->calls.count ? VEC_LAST(filter->calls) : NULL;
	struct filtered_call call = {.is_shown = true};

	if (event->kind != EVENT_LOST)
		judge(filter->rules, outer, event->name, &call);
	if (!call.is_shown ||
	    (event->kind != EVENT_LOST && event->duration_ns < filter->rules->shortest_ns))
		return;
	announce(filter, passed);
	event_set(VEC_PUSH(*passed), event->kind, filter->latest_ns, event->name,
		  event->duration_ns, outer ? outer->inner_depth : 0);
	VEC_LAST(*passed)->values = TAKE(event->values);
}

/* Takes the calls that all pass, with its state in registers. Returns the first event that it left.
 */
static const struct event *run_unfiltered(struct call_filter *filter, const struct event *event,
					  const struct event *end, event_list *passed)
{
	struct event *to = VEC_RESERVE(*passed, (size_t)(end - event));
	struct filtered_call *calls = filter->calls.items;
	size_t room = MIN(filter->calls.capacity, MAX_CALL_DEPTH);
	uint32_t depth = (uint32_t)filter->calls.count;
	uint64_t now_ns = filter->latest_ns;

	for (; event < end; event++) {
		now_ns = MAX(now_ns, event->time_ns);
		if (event->kind == EVENT_ENTER && depth < room) {
			event_set(to, EVENT_ENTER, now_ns, event->name, 0, depth);
			calls[depth] = (struct filtered_call){now_ns, event->name, depth + 1,
							      UINT32_MAX, .is_shown = true};
			depth++;
		} else if (event->kind == EVENT_EXIT && depth > 0) {
			depth--;
			event_set(to, EVENT_EXIT, now_ns, calls[depth].name,
				  now_ns - calls[depth].start_ns, depth);
		} else {
			break;
		}
		to++->values = event->values;
	}
	passed->count = (size_t)(to - passed->items);
	filter->announced = filter->calls.count = depth;
	filter->latest_ns = now_ns;
	return event;
}

void call_filter_run(struct call_filter *filter, const struct event *events, size_t count,
		     event_list *passed)
{
	const struct event *end = events + count;
	bool passes_all = filter_rules_are_empty(filter->rules);

	for (const struct event *event = events; event < end; event++) {
		if (passes_all && !filter->excess_depth &&
		    (event = run_unfiltered(filter, event, end, passed)) == end)
			return;

		struct event own = *event;

		filter->latest_ns = MAX(filter->latest_ns, event->time_ns);
		if (event->kind == EVENT_ENTER)
			enter(filter, &own, passed);
		else if (event_closes_call(event))
			leave(filter, &own, passed);
		else if (event->kind != EVENT_LOST || event->duration_ns > 0)
			pass_lone_event(filter, &own, passed);
		if (own.values)
			free(own.values);
	}
}

void call_filter_finish(struct call_filter *filter, event_list *passed)
{
	filter->excess_depth = 0;
	while (filter->calls.count > 0)
		leave(filter, &(struct event){.kind = EVENT_UNFINISHED}, passed);
}

void call_filter_free(struct call_filter *filter)
{
	VEC_FOR (call, filter->calls)
		free(call->arguments);
	VEC_FREE(filter->calls);
}
