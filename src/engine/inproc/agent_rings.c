#include "engine/inproc/agent_rings.h"

#include <sys/param.h>

#include "base/clock.h"
#include "core/agent_rings.h"
#include "engine/inproc/heartbeat.h"
#include "engine/inproc/ring_backlog.h"
#include "engine/inproc/ring_values.h"

/* A place that was taken this long ago, and that later ones have passed, will not be filled. */
#define HOLE_PATIENCE_NS (100 * NS_PER_MS)

enum { ITEMS_AT_ONCE = 2048, MOST_BACKLOG_ITEMS = (256 << 20) / sizeof(struct ring_item) };

struct ring_reader {
	/* NULL until its slot has one. */
	struct ring *ring;
	uint64_t capacity;
	uint64_t tail;
	ring_backlog backlog;
	uint64_t lost_seen;
	uint64_t extra;
	value_words words;
	/* It is for the item at that position, and no other. */
	union value_receipt receipt;
	uint64_t valued_position;
	/* When the item at `tail` was first found unwritten, or 0. */
	int64_t stalled_ns;
};

_Static_assert(TICK_MASK == UINT64_MAX >> STAMP_TIME_SHIFT, "the scale must wrap as stamps do");

struct agent_rings {
	const struct agent_memory *memory;
	struct shared_memory *shared;
	/* Its own, since a running process has no other. */
	struct heartbeat *heartbeat;
	struct tick_scale scale;
	bool counts_ticks;
	struct agent_calls *calls;
	uint32_t first_key;
	struct span_events spans;
	struct value_speller speller;
	uint64_t lost_seen;
	/* Those behind have no ring. */
	size_t reader_count;
	struct ring_reader readers[MAX_RINGS];
};

struct agent_rings *agent_rings_new(const struct agent_memory *memory,
				    const struct agent_clock *clock, struct agent_calls *calls,
				    const struct span_set *spans, uint32_t first_key)
{
	struct agent_rings *rings = NEW(struct agent_rings);
	int64_t now_ns = monotonic_ns();

	rings->memory = memory;
	rings->shared = memory->shared;
	rings->heartbeat = heartbeat_start(memory->shared, NULL);
	rings->counts_ticks = clock->kind == CLOCK_BY_TICKS;
	if (rings->counts_ticks)
		tick_scale_begin(&rings->scale, clock->first, clock->ns_per_tick);
	else
		tick_scale_begin(&rings->scale, (struct clock_reading){(uint64_t)now_ns, now_ns},
				 1);
	rings->calls = calls;
	rings->first_key = first_key;
	rings->spans.recorder = calls->recorder;
	rings->spans.spans = spans;
	rings->speller.notations = &spans->notations;
	rings->spans.labels = memory->labels;
	return rings;
}

void agent_rings_free(struct agent_rings *rings)
{
	if (!rings)
		return;
	heartbeat_stop(rings->heartbeat);
	for (size_t i = 0; i < rings->reader_count; i++) {
		for (ring_backlog *backlog = &rings->readers[i].backlog; backlog->count > 0;)
			rings->calls->backlog_items -= backlog_shrink(backlog, backlog->items->end);
		VEC_FREE(rings->readers[i].backlog);
		VEC_FREE(rings->readers[i].words);
	}
	tick_scale_free(&rings->scale);
	span_events_free(&rings->spans);
	value_speller_free(&rings->speller);
	free(rings);
}

static void count_losses(struct agent_rings *rings, struct recorded_thread *thread, enum loss cause,
			 const uint64_t *lost, uint64_t *seen)
{
	uint64_t now = LOAD_ONCE(*lost);

	if (now > *seen)
		recorder_count_loss(rings->calls->recorder, thread, cause, now - *seen);
	*seen = now;
}

/* Returns whether the item is only a part of the values of a later one. */
static bool take_value_item(struct ring_reader *reader, enum item_kind kind, struct ring_item item)
{
	if (kind == ITEM_VALUE_WORD)
		value_words_add(&reader->words, item);
	if (kind == ITEM_VALUES) {
		reader->receipt.bits = item.payload;
		reader->valued_position = reader->tail + 1;
	}
	return kind == ITEM_VALUE_WORD || kind == ITEM_VALUES;
}

static struct call_values *values_of_item(struct agent_rings *rings, struct ring_reader *reader,
					  enum item_kind kind)
{
	if (reader->tail != reader->valued_position || !rings->calls->recorder->has_values)
		return NULL;
	return value_words_take(&reader->words, reader->receipt,
				kind >= ITEM_SPAN ? role_needs_extra(kind - ITEM_SPAN)
						  : kind != ITEM_CALL,
				&rings->speller);
}

/* Returns the ring's thread, which the item may have changed. */
__attribute__((noinline)) static struct recorded_thread *
take_any_item(struct agent_rings *rings, uint32_t index, struct recorded_thread *thread,
	      struct ring_item item)
{
	struct ring_reader *reader = &rings->readers[index];
	enum item_kind kind = item.stamp & STAMP_KIND_MASK;

	if (take_value_item(reader, kind, item))
		return thread;

	uint64_t time_ns = tick_scale_ns(&rings->scale, item.stamp >> STAMP_TIME_SHIFT);
	uint32_t high = (uint32_t)(item.payload >> 32);
	uint32_t low = (uint32_t)item.payload;
	struct frame start = {
		.start_time = reader->extra ? tick_scale_ns(&rings->scale, reader->extra) : 0,
		.series = MIN(low, MAX_SERIES),
		.thread = kind == ITEM_SPAN + ROLE_START ? high : rings->first_key + high};

	if (kind == ITEM_THREAD) {
		reader->words.count = 0;
		agent_memory_translate_ids(rings->memory, &high, &low);
		thread = recorder_add_thread(rings->calls->recorder, rings->first_key + index, high,
					     low);
	}
	if (!thread)
		return NULL;
	thread->values = values_of_item(rings, reader, kind);
	switch (kind) {
	case ITEM_CALL:
	case ITEM_PAIRED_CALL:
		nester_any_call(&thread->nester, time_ns,
				(struct open_call){low, agent_calls_name(rings->calls, high),
						   kind == ITEM_CALL ? CALL_PLAIN : CALL_PAIRED,
						   .destination = high},
				TAKE(thread->values));
		break;
	case ITEM_TAIL_JUMP:
	case ITEM_JUMP_AWAY:
		nester_tail_jump(&thread->nester, low, high,
				 kind == ITEM_TAIL_JUMP ? ANY_CALLEE : (uint32_t)reader->extra);
		break;
	case ITEM_BACK_IN_CALLER:
		nester_back_in_caller(&thread->nester, time_ns, low, high);
		break;
	case ITEM_JUMPER_RESULT:
		nester_expect_result(&thread->nester, low, high, TAKE(thread->values));
		break;
	case ITEM_RETURN:
		nester_expect_result(&thread->nester, low, high, TAKE(thread->values));
		nester_any_return(&thread->nester, time_ns, low);
		break;
	case ITEM_PAIRED_RETURN:
		nester_paired_return(&thread->nester, time_ns,
				     agent_calls_name(rings->calls, high));
		break;
	case ITEM_UNWIND:
		nester_unwind(&thread->nester, time_ns, low);
		break;
	case ITEM_NAME:
		recorder_name_thread(thread,
				     (const char *)(uint64_t[]){reader->extra, item.payload});
		break;
	case ITEM_LOSS:
		nester_doubt_returns(&thread->nester);
		count_losses(rings, thread, LOSS_TO_SPEED, &reader->ring->lost, &reader->lost_seen);
		break;
	case ITEM_EXTRA:
		reader->extra = item.payload;
		break;
	default:
		if (kind >= ITEM_SPAN && kind < ITEM_SPAN + ROLE_COUNT)
			span_events_add(&rings->spans, thread, kind - ITEM_SPAN, &start, time_ns);
	}
	free(TAKE(thread->values));
	thread->nester.latest_ns = MAX(thread->nester.latest_ns, time_ns);
	return thread;
}

static const struct ring_item *next_items(const struct ring_reader *reader)
{
	return reader->backlog.count ? reader->backlog.items->items : reader->ring->items;
}

/* Returns the place of the first item that it left. */
static uint64_t take_plain_calls(struct agent_rings *rings, uint32_t index, struct nester *nester,
				 uint64_t tail, uint64_t end)
{
	const struct ring_item *items = next_items(&rings->readers[index]);
	const struct tick_scale scale = rings->scale;
	const struct tick_stretch stretch = *VEC_LAST(scale.stretches);
	const struct int_map names = rings->calls->names;
	uint64_t capacity = rings->readers[index].capacity;
	struct nester_run run;

	if (!nester_begin_run(nester, end - tail, &run))
		return tail;
	for (; tail != end; tail++) {
		const struct ring_item *place = &items[tail & (capacity - 1)];
		uint64_t stamp = __atomic_load_n(&place->stamp, __ATOMIC_ACQUIRE);
		uint64_t payload = LOAD_ONCE(place->payload);
		uint64_t tick = tick_scale_count(&scale, stamp >> STAMP_TIME_SHIFT);
		uint64_t time_ns =
			__builtin_expect(tick >= stretch.first_tick, 1)
				? tick_stretch_ns(&stretch, tick)
				: tick_scale_ns(&rings->scale, stamp >> STAMP_TIME_SHIFT);
		unsigned kind = kind_at(stamp, tail, capacity);

		__builtin_prefetch(place + 2 * ITEMS_AHEAD);
		if (kind == ITEM_CALL) {
			uint32_t known = (uint32_t)int_map_get(&names, payload >> 32);

			if (!known || !nester_run_call(&run, time_ns, (uint32_t)payload, known - 1))
				break;
		} else if (kind != ITEM_RETURN ||
			   !nester_run_return(&run, time_ns, (uint32_t)payload)) {
			break;
		}
	}
	nester_end_run(nester, &run);
	return tail;
}

/* Reads up to `end`, or to a place that is not filled yet. Any item may begin a backlog. */
static void take_items(struct agent_rings *rings, uint32_t index, uint64_t end)
{
	struct ring_reader *reader = &rings->readers[index];
	struct recorded_thread *thread =
		recorder_find_thread(rings->calls->recorder, rings->first_key + index);
	uint64_t capacity = reader->capacity;
	uint64_t tail = reader->tail;

	for (; tail != end; tail++) {
		if (thread && tail != reader->valued_position &&
		    (tail = take_plain_calls(rings, index, &thread->nester, tail, end)) == end)
			break;

		const struct ring_item *place = &next_items(reader)[tail & (capacity - 1)];
		uint64_t stamp = __atomic_load_n(&place->stamp, __ATOMIC_ACQUIRE);
		unsigned kind = kind_at(stamp, tail, capacity);

		if (kind == ITEM_UNWRITTEN || kind >= STAMP_LAP)
			break;
		reader->tail = tail;
		thread = take_any_item(rings, index, thread,
				       (struct ring_item){LOAD_ONCE(place->payload), stamp});
	}
	reader->tail = tail;
	if (thread)
		recorder_relieve(rings->calls->recorder, thread);
}

/* The thread was killed, or a signal handler left it, between taking a place and filling it. */
static bool skip_hole(struct agent_rings *rings, uint32_t index, uint64_t head, bool is_over)
{
	struct ring_reader *reader = &rings->readers[index];
	uint64_t capacity = rings->readers[index].capacity;

	if (!reader->stalled_ns)
		reader->stalled_ns = monotonic_ns();
	if (!is_over &&
	    (head - reader->tail <= 2 || monotonic_ns() - reader->stalled_ns < HOLE_PATIENCE_NS))
		return false;
	/* Else it would pass for an item in the next lap. */
	rings->readers[index].ring->items[reader->tail & (capacity - 1)].stamp =
		lap_bit(reader->tail, capacity);
	reader->tail++;

	struct recorded_thread *thread =
		recorder_find_thread(rings->calls->recorder, rings->first_key + index);

	if (thread)
		nester_doubt_returns(&thread->nester);
	return true;
}

/* Returns how many items it read. */
static uint64_t drain_ring(struct agent_rings *rings, uint32_t index, bool is_final)
{
	struct recorder *recorder = rings->calls->recorder;
	struct ring_reader *reader = &rings->readers[index];
	struct ring *ring = reader->ring;
	uint64_t written = __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE);
	/* A thread may take the slot at any time. Only an unmoved head shows that none has written.
	 */
	bool is_left =
		__atomic_load_n(&rings->shared->threads[index].process, __ATOMIC_ACQUIRE) == 0 &&
		__atomic_load_n(&ring->head, __ATOMIC_ACQUIRE) == written;
	uint64_t first = reader->tail;
	uint64_t in_ring = backlog_end(&reader->backlog, first);
	uint64_t head = written - in_ring <= reader->capacity ? written : in_ring;

	while (reader->tail != head) {
		uint64_t before = reader->tail;
		uint64_t count = MIN(head - before, ITEMS_AT_ONCE);

		if (reader->backlog.count > 0)
			count = MIN(count, reader->backlog.items->end - before);
		take_items(rings, index, before + count);
		rings->calls->backlog_items -= backlog_shrink(&reader->backlog, reader->tail);
		if (reader->tail != before)
			reader->stalled_ns = 0;
		else if (!skip_hole(rings, index, head, is_left || is_final))
			break;
		__atomic_store_n(&ring->tail, backlog_end(&reader->backlog, reader->tail),
				 __ATOMIC_RELEASE);
	}

	struct recorded_thread *thread = recorder_find_thread(recorder, rings->first_key + index);

	if (is_left || is_final)
		count_losses(rings, thread, LOSS_TO_SPEED, &ring->lost, &reader->lost_seen);
	if (is_left && thread)
		recorder_end_thread(recorder, thread);
	return reader->tail - first;
}

static void find_rings(struct agent_rings *rings)
{
	uint32_t used = LOAD_ONCE(rings->shared->threads_used);

	rings->reader_count = MAX(rings->reader_count, MIN(used, MAX_RINGS));
	for (size_t index = 0; index < rings->reader_count; index++) {
		const struct thread_slot *slot = &rings->shared->threads[index];
		struct ring_reader *reader = &rings->readers[index];

		if (reader->ring)
			continue;
		reader->capacity = LOAD_ONCE(slot->ring_capacity);
		reader->tail = FIRST_RING_POSITION;
		if (reader->capacity >= LEAST_RING_ITEMS && reader->capacity <= LARGE_RING_ITEMS &&
		    powerof2(reader->capacity))
			reader->ring = agent_memory_block(rings->memory, &slot->ring,
							  ring_bytes(reader->capacity));
	}
}

bool agent_rings_drain(struct agent_rings *rings, bool is_final)
{
	bool is_busy = false;

	if (rings->counts_ticks && monotonic_ns() >= tick_scale_due_ns(&rings->scale))
		tick_scale_adjust(&rings->scale, read_both_clocks());
	find_rings(rings);
	for (uint32_t index = 0; index < rings->reader_count; index++) {
		struct ring_reader *reader = &rings->readers[index];

		is_busy |=
			reader->ring && drain_ring(rings, index, is_final) > reader->capacity / 8;
		is_busy |= reader->backlog.count > 0;
	}
	count_losses(rings, NULL, LOSS_TO_THREADS, &rings->shared->lost_events, &rings->lost_seen);
	return is_busy;
}

void agent_rings_make_room(struct agent_rings *rings)
{
	uint64_t *moved = &rings->calls->backlog_items;

	find_rings(rings);
	for (size_t i = 0; i < rings->reader_count && *moved < MOST_BACKLOG_ITEMS; i++) {
		struct ring_reader *reader = &rings->readers[i];

		if (reader->ring)
			*moved += backlog_grow(&reader->backlog, reader->ring, reader->capacity,
					       reader->tail);
	}
}
