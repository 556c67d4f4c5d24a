#include "engine/inproc/agent_tracking.h"

#include <sys/param.h>

#include "base/clock.h"

/* An agent cannot wake us. */
#define POLLING_PERIOD_NS (10 * NS_PER_MS)

#define MEMORIES_FOR(memory, source) VEC_FOR (memory, ((struct agent_tracking *)(source))->memories)

/* One memory, at one moment. */
struct visit {
	struct call_tracker *tracker;
	struct agent_memory *memory;
	struct clock_reading now;
	/* 0 if the agents' clock is ours. */
	double ns_per_tick;
};

static struct visit visit_of(const struct agent_tracking *tracking, struct agent_memory *memory)
{
	bool counts_ticks = tracking->clock->kind == CLOCK_BY_TICKS;

	return (struct visit){tracking->source.tracker, memory,
			      counts_ticks ? read_both_clocks()
					   : (struct clock_reading){0, monotonic_ns()},
			      counts_ticks ? tracking->clock->ns_per_tick : 0};
}

static uint64_t our_time_ns(const struct visit *visit, uint64_t time)
{
	double age_ns = (double)(int64_t)(visit->now.ticks - time) * visit->ns_per_tick;

	return visit->ns_per_tick
		       ? (uint64_t)visit->now.ns - (uint64_t)(int64_t)MAX(MIN(age_ns, 1e18), -1e18)
		       : time;
}

static void make_ours(const struct visit *visit, struct tracked_call *call)
{
	call->has_label = *(const unsigned char *)&call->has_label != 0;
	call->key.start_ns = our_time_ns(visit, call->key.start_ns);
	agent_memory_translate_ids(visit->memory, &call->pid, &call->tid);
}

static void take_slow_slot(const struct visit *visit, uint32_t index)
{
	const struct slow_event_with_stack *slot = agent_memory_block(
		visit->memory, &visit->memory->tracking->slow_slots[index], slow_slot_bytes(index));

	if (!slot)
		return;

	struct slow_event event = slot->event;

	COMPILER_BARRIER();

	agent_memory_translate_ids(visit->memory, &(uint32_t){event.call.pid},
				   &event.call.polls.longest_tid);
	make_ours(visit, &event.call);
	event.call.polls.longest_start = our_time_ns(visit, event.call.polls.longest_start);
	event.was_suspended = *(const unsigned char *)&event.was_suspended != 0;
	event.has_changed_threads = *(const unsigned char *)&event.has_changed_threads != 0;
	event.end_ns = our_time_ns(visit, event.end_ns);
	call_tracker_add_slow(visit->tracker, &event,
			      index < SLOW_SLOTS_WITH_STACKS && slot->stack_bytes ? slot : NULL,
			      visit->memory->labels);
}

/* One that is still being written is passed over. */
static void take_picked_calls(const struct visit *visit)
{
	struct agent_memory *memory = visit->memory;
	uint64_t last = LOAD_ONCE(memory->tracking->picked_count);
	uint64_t fresh = MIN(last - memory->picked_count, PICKED_CALLS);

	memory->picked_count = last;
	for (uint64_t number = last - fresh + 1; fresh-- > 0; number++) {
		const __auto_type place = &memory->tracking->picked[number % PICKED_CALLS];
		bool is_whole = __atomic_load_n(&place->number, __ATOMIC_ACQUIRE) == number;
		struct picked_call call = place->call;

		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		if (!is_whole || LOAD_ONCE(place->number) != number)
			continue;
		call.end_ns = our_time_ns(visit, call.end_ns);
		agent_memory_translate_ids(memory, &call.pid, &call.tid);
		call_tracker_add_picked(visit->tracker, &call);
	}
}

static uint32_t slow_slot_count(const struct tracking_options *options)
{
	return options->finds_slow ? (uint32_t)MIN(MAX(options->slow_limit, SLOW_SLOTS_WITH_STACKS),
						   MAX_SLOW_SLOTS)
				   : 0;
}

static void take_events_of(struct agent_tracking *tracking, struct agent_memory *memory)
{
	struct visit visit = visit_of(tracking, memory);

	for (uint32_t i = 0; i < slow_slot_count(tracking->options); i++) {
		uint64_t *state = &memory->tracking->slot_states[i];
		uint64_t seen = LOAD_ONCE(*state);

		if (seen < SLOT_IS_FULL || !compare_and_swap(state, seen, SLOT_IS_BUSY))
			continue;
		take_slow_slot(&visit, i);
		__atomic_store_n(state, SLOT_IS_FREE, __ATOMIC_RELEASE);
	}
	take_picked_calls(&visit);
}

static void take_events(struct call_source *source)
{
	MEMORIES_FOR (memory, source)
		take_events_of((struct agent_tracking *)source, *memory);
}

static void look_at_open(const struct visit *visit, const struct kept_call *shared)
{
	uint64_t start = __atomic_load_n(&shared->call.key.start_ns, __ATOMIC_ACQUIRE);

	if (!start || !__atomic_load_n(&shared->call.tid, __ATOMIC_ACQUIRE) ||
	    !call_tracker_look_at_open(
		    visit->tracker, (int64_t)((uint64_t)visit->now.ns - our_time_ns(visit, start)),
		    hash_mix(start, (uintptr_t)shared)))
		return;

	struct tracked_call call = shared->call;

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	if (LOAD_ONCE(shared->call.key.start_ns) != start)
		return;
	make_ours(visit, &call);
	call_tracker_add_stuck(visit->tracker, &call, visit->memory->labels);
}

static void list_open(struct call_source *source)
{
	MEMORIES_FOR (memory, source) {
		struct visit visit = visit_of((struct agent_tracking *)source, *memory);

		for (uint32_t level = 0; level < CALL_LEVELS; level++) {
			const block_ref *places =
				agent_memory_block(*memory, &(*memory)->tracking->levels[level],
						   level_places(level) * sizeof(*places));

			for (size_t i = 0; places && i < level_places(level); i++) {
				const struct kept_call *kept =
					agent_memory_block(*memory, &places[i], sizeof(*kept));

				if (kept)
					look_at_open(&visit, kept);
			}
		}
	}
}

static int read_total(struct call_source *source, struct snapshot *total)
{
	MEMORIES_FOR (memory, source)
		agent_memory_read(*memory, ((struct agent_tracking *)source)->spans, total);
	return 0;
}

void agent_tracking_begin(struct agent_tracking *tracking, struct target *target,
			  const struct span_set *spans, const struct engine_options *options,
			  const struct agent_clock *clock)
{
	*tracking = (struct agent_tracking){.source = {take_events, list_open, .read = read_total},
					    .options = &options->tracking,
					    .spans = spans,
					    .clock = clock,
					    .messages = target->messages};
	if (options->query.settings.tracks_calls & TRACKS_DETAILS)
		call_tracker_begin(&tracking->source, target, spans, &options->tracking);
}

void agent_tracking_add(struct agent_tracking *tracking, struct agent_memory *memory)
{
	struct call_tracking *shared = memory->tracking;

	if (!shared)
		return;
	*VEC_ADD(tracking->memories) = memory;
	shared->slow_slot_count = slow_slot_count(tracking->options);
	if (tracking->source.tracker)
		call_tracker_add_control(tracking->source.tracker, &shared->slow);
}

void agent_tracking_remove(struct agent_tracking *tracking, struct agent_memory *memory)
{
	for (size_t i = tracking->memories.count; i-- > 0;) {
		if (tracking->memories.items[i] != memory)
			continue;
		if (tracking->source.tracker) {
			take_events_of(tracking, memory);
			call_tracker_remove_control(tracking->source.tracker,
						    &memory->tracking->slow);
		}
		tracking->unweighed_count += LOAD_ONCE(memory->tracking->unweighed_count);
		VEC_REMOVE(tracking->memories, i);
	}
}

int64_t agent_tracking_serve(struct agent_tracking *tracking, struct call_reports *stuck)
{
	if (!tracking->source.tracker)
		return NEVER;

	int64_t due_ns = call_tracker_serve(tracking->source.tracker, stuck);

	return MIN(due_ns,
		   tracking->options->finds_slow ? monotonic_ns() + POLLING_PERIOD_NS : NEVER);
}

void agent_tracking_take_slow(struct agent_tracking *tracking, const struct snapshot *interval,
			      const struct snapshot *total, struct call_reports *slow)
{
	if (tracking->source.tracker)
		call_tracker_take_slow(tracking->source.tracker, interval, total, slow);
}

void agent_tracking_conclude(const struct agent_tracking *tracking)
{
	uint64_t count = tracking->unweighed_count;

	VEC_FOR (memory, tracking->memories)
		count += LOAD_ONCE((*memory)->tracking->unweighed_count);
	if (count)
		report_gap(
			tracking->messages, (struct gap_place){0},
			"the allocations of %s call%s are left out: a call must end on the thread where it began, and only a measured future may wait across .await",
			grouped_digits(count).text, count == 1 ? "" : "s");
}

void agent_tracking_free(struct agent_tracking *tracking)
{
	if (tracking->source.tracker)
		call_tracker_free(tracking->source.tracker);
	VEC_FREE(tracking->memories);
}
