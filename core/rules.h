/*
 * The rules that turn probe hits into counts, written once so that the engines cannot disagree.
 *
 * A start is counted at once as in flight, filtered or dropped. One that is in flight later becomes
 * a timed call, abandoned or dropped. An end belongs to its start, or is counted as unmatched.
 *
 * The order of the writes to a span stack lets a signal handler run a whole span at any point
 * between them.
 */
#pragma once

#include "core/discard.h"
#include "core/values.h"

/* An engine that can record a site's values with its event has its own. */
#ifndef hit_record_at
#define hit_record_at(hit, site, role, frame, now) hit_record(hit, role, frame, now)
#endif

enum {
	/* No two stacks have frames this close. */
	SAME_STACK_WORDS = 128,
	/* How far below a hit the calls inside a lost one may lie. */
	SCOPE_REACH_WORDS = 1024,
	THREAD_SHIFT_WORDS = 1 << 12,
	/* Each frame is looked at, and then taken off. */
	MOST_UNWINDING_STEPS = 2 * RING_FRAMES + 2,
};

SHARED void add_duration(struct hit *hit, uint32_t series, bool is_poll, uint64_t duration_ns)
{
	uint32_t octave_number = bucket_octave(duration_ns);
	struct octave *octave = is_poll ? hit_poll_octave(hit, series, octave_number)
					: hit_octave(hit, series, octave_number);
	uint64_t slot = bucket_slot(duration_ns, octave_number);

	OPAQUE(slot);
	if (!octave || slot >= OCTAVE_SLOTS) {
		hit_without_octave(hit, series, is_poll, duration_ns);
		return;
	}
	raise_to(&octave->max_ns, duration_ns);
	raise_to(&octave->inverted_min_ns, ~duration_ns);
	hit_add(&octave->slots[slot], 1);
	hit_add(&octave->sum_ns, duration_ns);
	hit_add(&octave->count, 1);
}

SHARED struct frame *span_stack_frame(struct hit *hit, struct span_stack *span_stack, uint32_t span,
				      uint64_t depth, bool create)
{
	return depth == 0 ? &span_stack->outermost : hit_deep_frame(hit, span, depth, create);
}

/* The two functions that store a frame read the clock last, to keep their own cost out. */
SHARED bool span_stack_push(struct hit *hit, struct span_stack *span_stack, uint32_t span,
			    struct frame *frame)
{
	if (!span_stack)
		return false;

	uint64_t depth = span_stack->depth;

	span_stack->depth = depth + 1;
	COMPILER_BARRIER();

	struct frame *slot = span_stack_frame(hit, span_stack, span, depth, true);

	if (!slot)
		return false;
	if (depth > 0)
		frame_discard(hit, slot, COUNT_DROPPED);
	slot->series = frame->series;
	slot->state = frame->state;
	slot->has_jumped = false;
	slot->thread = frame->thread;
	slot->start_time = frame->start_time = hit_now(hit);
	return true;
}

/* The innermost frame, or NULL. It is empty if that call was dropped. */
SHARED struct frame *top_frame(struct hit *hit, struct span_stack *span_stack, uint32_t span)
{
	return span_stack && span_stack->depth > 0
		       ? span_stack_frame(hit, span_stack, span, span_stack->depth - 1, false)
		       : NULL;
}

/* `top` is from top_frame. */
SHARED bool span_stack_take(struct span_stack *span_stack, struct frame *top, struct frame *frame)
{
	if (!span_stack || span_stack->depth == 0)
		return false;

	uint64_t depth = span_stack->depth - 1;

	if (top) {
		frame_copy(frame, top);
		top->state = FRAME_EMPTY;
	}
	COMPILER_BARRIER();
	span_stack->depth = depth;
	return true;
}

/* False if nothing was started. `frame` stays empty if the start was dropped. */
SHARED bool span_stack_pop(struct hit *hit, struct span_stack *span_stack, uint32_t span,
			   struct frame *frame)
{
	return span_stack_take(span_stack, top_frame(hit, span_stack, span), frame);
}

SHARED bool lies_below(const struct frame *frame, uint32_t position)
{
	return (int32_t)(frame->position - position) < 0;
}

/* For a call whose place on the stack shows that it is over. */
SHARED void record_turn(struct hit *hit, const struct frame *frame, enum site_role role)
{
	if (hit_settings(hit)->is_recording && frame->state == FRAME_TIMED) {
		struct frame own = *frame;

		own.thread = hit_thread(hit);
		hit_record(hit, role, &own, hit_now(hit));
	}
}

SHARED void give_up_call(struct hit *hit, const struct frame *frame, enum counter fate)
{
	record_turn(hit, frame, fate == COUNT_CUT_SHORT ? ROLE_CUT_SHORT : ROLE_UNWOUND);
	frame_discard(hit, frame, fate);
}

SHARED void abandon_unwound(struct hit *hit, const struct frame *frame)
{
	give_up_call(hit, frame, COUNT_ABANDONED);
}

/* Forks have equal stacks, so the thread shifts it: a tracked call is kept by its position. */
SHARED uint32_t probe_position(struct hit *hit)
{
	return (uint32_t)(hit_register(hit, STACK_POINTER) / sizeof(uint64_t)) +
	       hit_thread(hit) * THREAD_SHIFT_WORDS;
}

/* A search of a scoped probe's span stack, from the top, for calls whose ends were skipped. */
struct scope_unwinding {
	uint32_t span;
	uint32_t position;
	uint8_t is_end;
	/* How many of the innermost frames lie below the position, and how many of those are lost.
	 */
	uint8_t below;
	uint8_t lost;
	/* FAR_BELOW: one of them is out of reach, and shields the rest. */
	enum __attribute__((packed)) { NEAR_BELOW, FAR_BELOW, ALL_SEEN } progress;
};

/* NULL if it is empty, or if the ring may have put another in its place. */
SHARED struct frame *frame_from_top(struct hit *hit, struct span_stack *span_stack, uint32_t span,
				    uint64_t count)
{
	struct frame *frame = count < span_stack->depth && count < RING_FRAMES
				      ? span_stack_frame(hit, span_stack, span,
							 span_stack->depth - 1 - count, false)
				      : NULL;

	return frame && frame->state != FRAME_EMPTY ? frame : NULL;
}

/*
 * A call that lies just below the hit is lost, and so are those inside it. One that lies further
 * off may be a coroutine's, or interrupted by a handler on another stack. Returns true if there is
 * nothing to change.
 */
SHARED bool look_for_lost_scope(const struct frame *frame, struct scope_unwinding *search)
{
	if (!frame || !lies_below(frame, search->position + !search->is_end)) {
		search->progress = ALL_SEEN;
		/* An end needs its own call. That of a scope of C is a function, a word further
		 * down. */
		return search->is_end && (!frame || frame->position - search->position >= 2);
	}

	uint32_t distance = search->position - frame->position;

	search->below++;
	if (distance >= SCOPE_REACH_WORDS)
		search->progress = search->is_end ? FAR_BELOW : ALL_SEEN;
	if (distance < SAME_STACK_WORDS && search->progress == NEAR_BELOW)
		search->lost = search->below;
	return false;
}

/* One step. Returns true when all is done. */
SHARED bool unwind_scope(struct hit *hit, struct scope_unwinding *search)
{
	struct span_stack *span_stack = hit_span_stack(hit, search->span, false);

	if (!span_stack)
		return true;

	struct frame *next = frame_from_top(hit, span_stack, search->span, search->below);

	if (search->progress != ALL_SEEN)
		return look_for_lost_scope(next, search);

	struct frame *top = frame_from_top(hit, span_stack, search->span, 0);

	if (top && search->lost > 0) {
		abandon_unwound(hit, top);
		top->state = FRAME_EMPTY;
		span_stack->depth--;
		search->below--;
		search->lost--;
		return false;
	}
	/* The others stay, and only let the end's own call pass. */
	if (top && next && search->is_end) {
		struct frame own = *next;

		*next = *top;
		*top = own;
	}
	return true;
}

/* False, with nothing changed, if the guard's home has no room. */
SHARED bool guard_push_at_home(struct hit *hit, struct keyed_frame *keyed)
{
	struct key_bucket *bucket = hit_key_bucket(hit, key_home_bucket(&keyed->key));
	uint64_t way = bucket ? hit_claim_at_home(hit, bucket) : KEY_WAYS;

	if (way == KEY_WAYS)
		return false;
	keyed->frame.start_time = hit_now(hit);
	key_store(bucket, way, keyed, key_home_tag(&keyed->key));
	return true;
}

SHARED bool guard_pop_at_home(struct hit *hit, struct keyed_frame *keyed)
{
	struct key_bucket *bucket = hit_key_bucket(hit, key_home_bucket(&keyed->key));
	uint32_t way =
		bucket ? key_find(bucket, &keyed->key, key_home_tag(&keyed->key), true) : KEY_WAYS;

	if (way == KEY_WAYS)
		return false;
	key_release(bucket, way, &keyed->frame);
	return true;
}

/* Drops the oldest start if it must. KEY_WAYS if even that fails. */
SHARED uint64_t claim_any_way(struct hit *hit, struct key_bucket *bucket, uint64_t tag)
{
	uint64_t way = key_claim_free(bucket, 0);

	if (way != KEY_WAYS)
		return way;
	way = key_claim_oldest(bucket, tag);
	OPAQUE(way);
	if (way >= KEY_WAYS)
		return KEY_WAYS;
	frame_discard(hit, &bucket->ways[way].frame, COUNT_DROPPED);
	return way;
}

SHARED bool keyed_push(struct hit *hit, bool is_guard, struct keyed_frame *keyed)
{
	hit_uses_keys(hit);
	if (is_guard && guard_push_at_home(hit, keyed))
		return true;

	uint64_t tag = key_tag(&keyed->key);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	uint64_t way = bucket ? claim_any_way(hit, bucket, tag) : KEY_WAYS;

	if (way == KEY_WAYS)
		return false;
	keyed->frame.start_time = hit_now(hit);
	key_store(bucket, way, keyed, tag);
	return true;
}

SHARED bool keyed_pop_hashed(struct hit *hit, bool is_guard, struct keyed_frame *keyed)
{
	uint64_t tag = key_tag(&keyed->key);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	uint32_t way = bucket ? key_find(bucket, &keyed->key, tag, is_guard) : KEY_WAYS;

	return way != KEY_WAYS && key_take(bucket, way, tag, &keyed->frame);
}

SHARED bool keyed_pop(struct hit *hit, bool is_guard, struct keyed_frame *keyed)
{
	if (is_guard)
		return guard_pop_at_home(hit, keyed) || keyed_pop_hashed(hit, true, keyed);
	/* Of two ends with one key that pick the same start, the loser looks again. */
	for (uint32_t round = 0; round < 3; round++)
		if (keyed_pop_hashed(hit, false, keyed))
			return true;
	return false;
}

SHARED bool read_key(struct hit *hit, const struct site_spec *site, enum pairing pairing,
		     struct span_key *key)
{
	key->process = hit_process(hit);
	key->span = site->span;
	if (pairing == PAIR_BY_KEY ? hit_read_key(hit, site, &key->value)
				   : read_argument(hit, &site->key, &key->value))
		return true;
	hit_count(hit, site->span, COUNT_UNREADABLE, 1);
	return false;
}

/* Decides whether a start or an instant event counts, and in which series. */
SHARED void classify(struct hit *hit, const struct site_spec *site, uint32_t span,
		     struct frame *frame)
{
	bool passes = hit_settings(hit)->condition_count == 0 || hit_passes(hit, site, span, false);

	frame->series = span;
	frame->thread = hit_thread(hit);
	frame->state = passes ? FRAME_TIMED : FRAME_FILTERED;
	if (frame->state == FRAME_FILTERED && !site->awaits_label)
		hit_count(hit, span, COUNT_FILTERED, 1);
	else if (site_gives_label(hit, site, false))
		frame->series = hit_series(hit, site, span);
}

SHARED void count_in_flight(struct hit *hit, const struct frame *frame)
{
	if (frame->state == FRAME_TIMED)
		hit_count(hit, frame->series, COUNT_IN_FLIGHT, 1);
}

SHARED void record_frame(struct hit *hit, const struct site_spec *site, enum site_role role,
			 struct frame frame, uint64_t now)
{
	/* A start is always of its own thread, and so can keep its position. */
	if (role != ROLE_START &&
	    (site->pairing == PAIR_BY_STACK || site->pairing == PAIR_BY_THREAD))
		frame.thread = hit_thread(hit);
	hit_record_at(hit, site, role, &frame, now);
}

SHARED void announce_start(struct hit *hit, const struct site_spec *site, const struct frame *frame,
			   bool is_stored)
{
	if (!is_stored)
		frame_discard(hit, frame, COUNT_DROPPED);
	if (!is_stored || frame->state != FRAME_TIMED)
		return;
	if (hit_settings(hit)->is_recording)
		record_frame(hit, site, ROLE_START, *frame, frame->start_time);
	if (hit_settings(hit)->tracks_calls)
		hit_track_start(hit, site, frame);
}

SHARED uint64_t time_between(uint64_t start_time, uint64_t now)
{
	/* Clocks of different CPUs can disagree by a little. */
	return now > start_time ? now - start_time : 0;
}

/* `span` is not the site's after a tail call. */
SHARED void finish_call(struct hit *hit, const struct site_spec *site, uint32_t span,
			const struct frame *frame, uint64_t now)
{
	if (frame->state != FRAME_TIMED)
		return;
	if (hit_settings(hit)->tests_at_end && !hit_passes(hit, site, span, true)) {
		/* As at the start, so that its label gets no row. */
		hit_count(hit, frame->series, COUNT_IN_FLIGHT, -1);
		hit_count(hit, span, COUNT_FILTERED, 1);
		hit_forget(hit, frame);
		return;
	}

	uint32_t series =
		site_gives_label(hit, site, true) ? hit_series(hit, site, span) : frame->series;
	uint64_t elapsed = time_between(frame->start_time, now);

	hit_count(hit, frame->series, COUNT_IN_FLIGHT, -1);
	add_duration(hit, series, false, hit_to_ns(hit, elapsed));
	if (site->step.is_inlined)
		hit_count(hit, series, COUNT_INSTANTS, 1);
	if (hit_settings(hit)->is_recording)
		record_frame(hit, site, ROLE_END, *frame, now);
	if (hit_settings(hit)->tracks_calls)
		hit_track_end(hit, span, frame, series, elapsed,
			      site->is_held ? ENDS_HELD : ENDS_PLAINLY);
}

SHARED bool push_probe(struct hit *hit, const struct site_spec *site, struct frame *frame)
{
	uint32_t span = site->span;
	struct span_stack *span_stack = hit_span_stack(hit, span, true);

	frame->position = probe_position(hit);
	if (hit_may_be_nested(hit) && span_stack && span_stack->depth > 0) {
		uint32_t floor =
			span_stack->depth == 1 ? span_stack->outermost.position : span_stack->floor;

		if (!LIKELY((int32_t)(floor - frame->position) > 0) && site->is_scoped)
			hit_unwind_scopes(hit, span, frame->position, false);
		span_stack->floor = frame->position;
	}
	return span_stack_push(hit, span_stack, span, frame);
}

SHARED bool pop_probe(struct hit *hit, const struct site_spec *site, struct frame *frame)
{
	uint32_t span = site->span;
	struct span_stack *span_stack = hit_span_stack(hit, span, false);
	struct frame *top = top_frame(hit, span_stack, span);

	if (hit_may_be_nested(hit) && span_stack && top && span_stack->depth > 1) {
		uint32_t position = probe_position(hit);

		span_stack->floor = position + 2;
		if (!LIKELY(!lies_below(top, position)) && site->is_scoped) {
			hit_unwind_scopes(hit, span, position, true);
			top = top_frame(hit, span_stack, span);
		}
	}
	return span_stack_take(span_stack, top, frame);
}

/* `pairing` is the site's; a caller that passes a constant gets only that kind's code. */
SHARED void on_start(struct hit *hit, const struct site_spec *site, enum pairing pairing)
{
	struct keyed_frame keyed = {0};
	bool can_pair = pairing == PAIR_BY_THREAD || read_key(hit, site, pairing, &keyed.key);

	classify(hit, site, site->span, &keyed.frame);
	count_in_flight(hit, &keyed.frame);

	bool is_stored = pairing == PAIR_BY_THREAD
				 ? push_probe(hit, site, &keyed.frame)
				 : can_pair && keyed_push(hit, pairing == PAIR_BY_GUARD, &keyed);

	announce_start(hit, site, &keyed.frame, is_stored);
}

SHARED void on_end(struct hit *hit, const struct site_spec *site, enum pairing pairing,
		   uint64_t now)
{
	struct keyed_frame keyed = {0};
	bool was_started = pairing == PAIR_BY_THREAD
				   ? pop_probe(hit, site, &keyed.frame)
				   : read_key(hit, site, pairing, &keyed.key) &&
					     keyed_pop(hit, pairing == PAIR_BY_GUARD, &keyed);

	if (!was_started)
		hit_count(hit, site->span, COUNT_UNMATCHED, 1);
	finish_call(hit, site, site->span, &keyed.frame, now);
}

SHARED void on_instant(struct hit *hit, const struct site_spec *site)
{
	struct frame frame = {0};

	classify(hit, site, site->span, &frame);
	if (frame.state != FRAME_TIMED)
		return;
	hit_count(hit, frame.series, COUNT_INSTANTS, 1);
	if (hit_settings(hit)->is_recording)
		hit_record_at(hit, site, ROLE_INSTANT, &frame, hit_now(hit));
}
