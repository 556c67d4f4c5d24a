/*
 * The rules for functions, which pair by position: the stack pointer, which is the same at the
 * entry and at each exit.
 *
 * An open call that lies a little below the current position was unwound. One that lies further off
 * may be on another stack, so it is parked in the table of keys until it returns, its position is
 * used again, or its process ends.
 *
 * A tail call keeps the position too. The caller hands its frame over to that table, and the exits
 * of the callee end all that wait at their position. If the callee has no hooks, a hook behind the
 * original call does that. Each call from there passes a hook too, which gives up what still waits.
 */
#pragma once

#include "core/function_exits.h"
#include "core/rules.h"
#include "core/unknown_callers.h"

/* What happens at a position where calls wait that have made a tail call. */
enum callee_event {
	CALLEE_ENTERED,
	CALLEE_JUMPS_ON,
	CALLEE_LEAVES_UNSEEN,
	CALLEE_RETURNS,
	CALLER_GOES_ON,
};

/* A hit at a function's entry or exit. In a caller, the return address is the hit's own. */
struct passage {
	uint32_t span;
	uint32_t position;
	uint64_t return_address;
	bool is_tail_callee;
	/*
	 * As in `struct function_step`. Such a call has the position a word below its function's.
	 * Other code may pass its ends too.
	 */
	bool is_inside;
	/* Its span stack serves several spans. */
	bool is_of_class;
};

/*
 * The includer defines these, to keep the long parts out of line. The first calls unwind_one until
 * that is done, or `most` times. The others are park_frame, hand_over, unpark_frame,
 * tell_tail_caller and report_caller.
 */
SHARED void hit_unwind(struct hit *hit, uint32_t span, uint32_t position, uint32_t most);
SHARED bool hit_park(struct hit *hit, uint32_t span, const struct frame *frame);
SHARED void hit_hand_over(struct hit *hit, uint32_t span, const struct frame *frame,
			  uint64_t place);
SHARED bool hit_unpark(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame);
SHARED bool hit_tell_tail_caller(struct hit *hit, uint64_t place, uint32_t way,
				 enum callee_event event, uint64_t now);
SHARED void hit_report_caller(struct hit *hit, uint64_t return_address);
SHARED struct unknown_callers *hit_unknown_callers(struct hit *hit);
/*
 * Only the site of a tail call knows its function's type, and so how to read the result. The second
 * makes the hit one of that site again.
 */
SHARED uint64_t hit_number_site(struct hit *hit);
SHARED const struct site_spec *hit_resume_site(struct hit *hit, uint64_t number, uint32_t span);

/* The position, and above it enough of the return address to tell one caller from another. */
SHARED uint64_t place_of_call(struct passage passage)
{
	return passage.return_address << 32 | (uint32_t)(passage.position + passage.is_inside);
}

SHARED uint64_t tag_of_tail_callers(struct hit *hit, uint64_t place)
{
	return key_tag(&(struct span_key){(uint32_t)place, hit_process(hit), NO_SPAN});
}

SHARED void report_caller(struct hit *hit, uint64_t return_address)
{
	struct unknown_callers *callers = hit_unknown_callers(hit);
	uint64_t at = add_unknown_caller(callers, return_address);

	if (at >= MAX_UNKNOWN_CALLERS)
		return;
	callers->pids[at] = hit_pid(hit);
	publish(&callers->has_new, true);
}

SHARED bool park_frame(struct hit *hit, uint32_t span, const struct frame *frame)
{
	struct keyed_frame keyed = {.key = {frame->position, hit_process(hit), span}};
	uint64_t tag = key_tag(&keyed.key);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	uint64_t way = bucket ? claim_any_way(hit, bucket, tag) : KEY_WAYS;

	if (way == KEY_WAYS)
		return false;
	hit_uses_keys(hit);
	frame_copy(&keyed.frame, frame);
	key_store(bucket, way, &keyed, tag);
	return true;
}

/* It pushes no other out, but for a call like it that has left unseen from the same place. */
SHARED void hand_over(struct hit *hit, uint32_t span, const struct frame *frame, uint64_t place)
{
	struct keyed_frame keyed = {.key = {place, hit_process(hit), span}};
	uint64_t tag = tag_of_tail_callers(hit, place);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	uint64_t way = bucket && (span & HAS_LEFT_UNSEEN) ? key_find_latest(bucket, &keyed.key, tag)
							  : KEY_WAYS;

	if (way != KEY_WAYS && key_take(bucket, way, tag, &keyed.frame))
		give_up_call(hit, &keyed.frame, COUNT_CUT_SHORT);
	way = bucket ? key_claim_free(bucket, 0) : KEY_WAYS;
	if (way == KEY_WAYS) {
		give_up_call(hit, frame, COUNT_CUT_SHORT);
		return;
	}
	if (span & HAS_LEFT_UNSEEN)
		record_turn(hit, frame, ROLE_LEFT_UNSEEN);
	OPAQUE(way);
	bucket->jump_sites[way % KEY_WAYS] = hit_number_site(hit);
	hit_uses_keys(hit);
	frame_copy(&keyed.frame, frame);
	key_store(bucket, way, &keyed, tag);
}

SHARED bool unpark_frame(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame)
{
	struct keyed_frame keyed = {.key = {position, hit_process(hit), span}};

	if (!keyed_pop_hashed(hit, false, &keyed))
		return false;
	frame_copy(frame, &keyed.frame);
	return true;
}

SHARED void park_or_drop(struct hit *hit, uint32_t span, const struct frame *frame)
{
	struct span_stack *span_stack = hit_span_stack(hit, span, true);

	if (span_stack && hit_park(hit, span, frame))
		span_stack->parked++;
	else
		frame_discard(hit, frame, COUNT_DROPPED);
}

/* The frame may be one that another thread parked. */
SHARED bool take_parked(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame)
{
	if (!hit_unpark(hit, span, position, frame))
		return false;

	struct span_stack *span_stack = hit_span_stack(hit, span, false);

	if (span_stack && span_stack->parked > 0)
		span_stack->parked--;
	return true;
}

/* What becomes of a waiting call that is over. COUNTER_KINDS if it has ended just now. */
SHARED enum counter fate_of_waiting(struct hit *hit, const struct keyed_frame *waiting,
				    uint64_t place, enum callee_event event)
{
	bool is_unseen = waiting->key.span & HAS_LEFT_UNSEEN;

	if (event == CALLEE_RETURNS)
		return COUNTER_KINDS;
	/* Its callee was entered, and has not returned. */
	if (!is_unseen && !waiting->frame.has_jumped)
		return COUNT_ABANDONED;
	return event == CALLER_GOES_ON && waiting->key.value == place &&
			       waiting->frame.start_time >=
				       LOAD_ONCE(hit_unknown_callers(hit)->hooked_since)
		       ? COUNTER_KINDS
		       : COUNT_CUT_SHORT;
}

/* For one way of the bucket of the position's tail callers. Returns whether it was that call's. */
SHARED bool tell_tail_caller(struct hit *hit, uint64_t place, uint64_t way, enum callee_event event,
			     uint64_t now)
{
	uint64_t tag = tag_of_tail_callers(hit, place);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	struct frame frame;

	if (!bucket)
		return false;
	OPAQUE(way);

	struct keyed_frame *waiting = &bucket->ways[way % KEY_WAYS];
	uint32_t span = waiting->key.span;

	if ((span & HAS_LEFT_UNSEEN) && event != CALLER_GOES_ON)
		return false;
	if (event == CALLEE_LEAVES_UNSEEN) {
		waiting->key.span |= HAS_LEFT_UNSEEN;
		record_turn(hit, &waiting->frame, ROLE_LEFT_UNSEEN);
		return true;
	}
	if (event == CALLEE_JUMPS_ON ||
	    (event == CALLEE_ENTERED && waiting->frame.has_jumped && waiting->key.value == place)) {
		waiting->frame.has_jumped = event == CALLEE_JUMPS_ON;
		return false;
	}

	enum counter fate = fate_of_waiting(hit, waiting, place, event);
	const struct site_spec *site =
		hit_resume_site(hit, bucket->jump_sites[way % KEY_WAYS], span & ~HAS_LEFT_UNSEEN);

	if (!site || !key_take(bucket, way, tag, &frame))
		return false;
	if (fate == COUNTER_KINDS)
		finish_call(hit, site, span & ~HAS_LEFT_UNSEEN, &frame, now);
	else
		give_up_call(hit, &frame, fate);
	return fate == COUNTER_KINDS;
}

/* The latest first, as a rule. */
SHARED bool tell_tail_callers(struct hit *hit, uint64_t place, enum callee_event event,
			      uint64_t now)
{
	uint64_t tag = tag_of_tail_callers(hit, place);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	uint32_t is_matched = 0;

	for (uint32_t way = KEY_WAYS; bucket && way-- > 0;)
		if (!LIKELY(LOAD_ONCE(bucket->tags[way]) != tag))
			is_matched |= hit_tell_tail_caller(hit, place, way, event, now);
	return is_matched;
}

/* Takes a frame off, or returns true once the innermost, if there is one, is not below the
 * position. */
SHARED bool unwind_one(struct hit *hit, uint32_t span, uint32_t position)
{
	struct span_stack *span_stack = hit_span_stack(hit, span, false);
	struct frame *frame = top_frame(hit, span_stack, span);

	if (!span_stack || !frame)
		return true;
	if (frame->state == FRAME_EMPTY) {
		/* Dropped calls have no position, but are all inside the last of the outer ones. */
		frame = span_stack->depth > OUTER_FRAMES
				? span_stack_frame(hit, span_stack, span, OUTER_FRAMES - 1, false)
				: NULL;
		if (!frame || !lies_below(frame, position + 1))
			return true;
		span_stack->depth = OUTER_FRAMES;
		return false;
	}
	if (!lies_below(frame, position))
		return true;
	if (position - frame->position < SAME_STACK_WORDS)
		abandon_unwound(hit, frame);
	else
		park_or_drop(hit, span, frame);
	frame->state = FRAME_EMPTY;
	span_stack->depth--;
	return false;
}

/* Takes off the frames below the position, and returns the innermost one that is left. */
SHARED struct frame *unwind_to(struct hit *hit, uint32_t span, uint32_t position)
{
	struct span_stack *span_stack = hit_span_stack(hit, span, false);
	struct frame *frame = top_frame(hit, span_stack, span);

	if (!frame || (frame->state != FRAME_EMPTY && !lies_below(frame, position)))
		return frame;
	hit_unwind(hit, span, position, MAX_DEPTH + 2);
	return top_frame(hit, span_stack, span);
}

/* Abandons an earlier call at this position. Returns false if that has only looped to its entry. */
SHARED bool make_way_for_call(struct hit *hit, uint32_t span, uint32_t position)
{
	struct frame *earlier = unwind_to(hit, span, position);
	struct span_stack *span_stack = hit_span_stack(hit, span, false);
	struct frame parked = {0};

	if (earlier && earlier->state != FRAME_EMPTY && earlier->position == position) {
		if (earlier->has_jumped) {
			earlier->has_jumped = false;
			return false;
		}
		hit_unwind(hit, span, position + 1, 1);
	} else if (span_stack && span_stack->parked && take_parked(hit, span, position, &parked)) {
		if (parked.has_jumped) {
			parked.has_jumped = false;
			park_or_drop(hit, span, &parked);
			return false;
		}
		abandon_unwound(hit, &parked);
	}
	return true;
}

SHARED void start_call(struct hit *hit, const struct site_spec *site, struct passage passage,
		       uint32_t span)
{
	struct frame frame = {0};

	classify(hit, site, span, &frame);
	frame.position = passage.position;
	count_in_flight(hit, &frame);
	announce_start(hit, site, &frame,
		       span_stack_push(hit, hit_span_stack(hit, passage.span, true), passage.span,
				       &frame));
}

SHARED bool is_open_at(struct hit *hit, struct passage passage)
{
	const struct frame *top = unwind_to(hit, passage.span, passage.position);

	return top && top->state != FRAME_EMPTY && top->position == passage.position;
}

SHARED void on_function_entry(struct hit *hit, const struct site_spec *site, struct passage passage)
{
	if (passage.is_tail_callee)
		tell_tail_callers(hit, place_of_call(passage), CALLEE_ENTERED, 0);
	if (passage.span != NO_SPAN && !(site->step.may_continue && is_open_at(hit, passage)) &&
	    make_way_for_call(hit, passage.span, passage.position))
		start_call(hit, site, passage, passage.span);
}

/* False if the function has no open call at this position. */
SHARED bool leave_function(struct hit *hit, const struct site_spec *site, struct passage passage,
			   enum function_exit exit, uint64_t now)
{
	struct frame *top = unwind_to(hit, passage.span, passage.position);
	bool is_on_top = top && (top->state == FRAME_EMPTY || top->position == passage.position);
	struct frame frame = {0};

	if (exit == EXIT_LOOP && is_on_top) {
		top->has_jumped = true;
		return true;
	}
	if (is_on_top ? !span_stack_pop(hit, hit_span_stack(hit, passage.span, false), passage.span,
					&frame)
		      : !take_parked(hit, passage.span, passage.position, &frame))
		return exit == EXIT_LOOP;
	frame.has_jumped = true;
	if (exit == EXIT_LOOP)
		park_or_drop(hit, passage.span, &frame);
	else if (exit == EXIT_RETURN)
		finish_call(hit, site,
			    passage.is_of_class ? span_of_series(hit, frame.series) : passage.span,
			    &frame, now);
	else if (frame.state == FRAME_TIMED)
		hit_hand_over(hit, passage.span | (exit == EXIT_TAIL_CALL ? 0 : HAS_LEFT_UNSEEN),
			      &frame, place_of_call(passage));
	return true;
}

SHARED enum callee_event event_of_exit(enum function_exit exit)
{
	if (exit == EXIT_RETURN || exit == EXIT_IN_CALLER)
		return exit == EXIT_RETURN ? CALLEE_RETURNS : CALLER_GOES_ON;
	return exit == EXIT_UNKNOWN_CALLEE ? CALLEE_LEAVES_UNSEEN : CALLEE_JUMPS_ON;
}

/* The exit is unmatched if it belongs to none of them, nor to a call of the function itself. */
SHARED void end_tail_callers(struct hit *hit, struct passage passage, enum function_exit exit,
			     bool is_matched, uint64_t now)
{
	if (passage.is_tail_callee)
		is_matched |=
			tell_tail_callers(hit, place_of_call(passage), event_of_exit(exit), now);
	if (is_matched && exit == EXIT_UNKNOWN_CALLEE)
		hit_report_caller(hit, passage.return_address);
	if (!is_matched && passage.span != NO_SPAN && !passage.is_inside)
		hit_count(hit, passage.span, COUNT_UNMATCHED, 1);
}

SHARED void on_function_exit(struct hit *hit, const struct site_spec *site, struct passage passage,
			     enum function_exit exit, uint64_t now)
{
	if (exit != EXIT_NONE)
		end_tail_callers(hit, passage, exit,
				 passage.span != NO_SPAN &&
					 leave_function(hit, site, passage, exit, now),
				 now);
}
