/*
 * The rules for functions, which pair by position: the stack pointer, which is the same at the
 * entry and at each exit.
 *
 * An open call that lies a little below the current position was unwound. One that lies further off
 * may be on another stack, so it is parked in the table of keys until it returns, its position is
 * used again, or its process ends.
 *
 * A tail call keeps the position too. The caller hands its frame over to that table, and the exits
 * of the callee end all that wait at their position.
 */
#pragma once

#include "core/function_exits.h"
#include "core/rules.h"

/* What a callee does, as its tail callers see it. */
enum callee_news { CALLEE_ENTERED, CALLEE_JUMPS_ON, CALLEE_RETURNS, CALLEE_IS_LOST };

/* A hit at a function's entry or exit. */
struct passage {
	uint32_t span;
	uint32_t position;
	bool is_tail_callee;
};

/*
 * The includer defines these, to keep the long parts out of line. The first calls unwind_one until
 * that is done, or `most` times. The others are park_frame, unpark_frame and tell_tail_caller.
 */
SHARED void hit_unwind(struct hit *hit, uint32_t span, uint32_t position, uint32_t most);
SHARED bool hit_park(struct hit *hit, uint32_t span, const struct frame *frame,
		     bool is_handed_over);
SHARED bool hit_unpark(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame);
SHARED bool hit_tell_tail_caller(struct hit *hit, const struct site_spec *site, uint32_t position,
				 uint32_t way, enum callee_news news, uint64_t now);

SHARED uint64_t tag_of_tail_callers(struct hit *hit, uint32_t position)
{
	return key_tag(&(struct span_key){position, hit_process(hit), NO_SPAN});
}

/* A frame that is handed over pushes no other out. */
SHARED bool park_frame(struct hit *hit, uint32_t span, const struct frame *frame,
		       bool is_handed_over)
{
	struct keyed_frame keyed = {.key = {frame->position, hit_process(hit), span}};
	uint64_t tag =
		is_handed_over ? tag_of_tail_callers(hit, frame->position) : key_tag(&keyed.key);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));

	if (!bucket)
		return false;
	hit_uses_keys(hit);

	uint64_t way = is_handed_over ? key_claim_free(bucket, 0) : claim_any_way(hit, bucket, tag);

	if (way == KEY_WAYS)
		return false;
	frame_copy(&keyed.frame, frame);
	key_store(bucket, way, &keyed, tag);
	return true;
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

	if (span_stack && hit_park(hit, span, frame, false))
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

SHARED void finish_function(struct hit *hit, const struct site_spec *site, uint32_t span,
			    const struct frame *frame, bool is_cut_short, uint64_t now)
{
	if (is_cut_short && frame->state == FRAME_TIMED)
		hit_count(hit, frame->series, COUNT_CUT_SHORT, 1);
	finish_call(hit, site, span, frame, now);
}

/* For one way of the bucket of the position's tail callers. Returns whether a call was timed. */
SHARED bool tell_tail_caller(struct hit *hit, const struct site_spec *site, uint32_t position,
			     uint64_t way, enum callee_news news, uint64_t now)
{
	uint64_t tag = tag_of_tail_callers(hit, position);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	struct frame frame;

	if (!bucket)
		return false;
	OPAQUE(way);

	struct keyed_frame *waiting = &bucket->ways[way % KEY_WAYS];
	uint32_t span = waiting->key.span;

	if (news == CALLEE_JUMPS_ON || (news == CALLEE_ENTERED && waiting->frame.has_jumped)) {
		waiting->frame.has_jumped = news == CALLEE_JUMPS_ON;
		return false;
	}
	if (!key_take(bucket, way, tag, &frame))
		return false;
	/* The callee is entered by a new call, so its last one was unwound. */
	if (news == CALLEE_ENTERED)
		abandon_unwound(hit, &frame);
	else
		finish_function(hit, site, span, &frame, news == CALLEE_IS_LOST, now);
	return news != CALLEE_ENTERED;
}

/* The latest first, as a rule. */
SHARED bool tell_tail_callers(struct hit *hit, const struct site_spec *site, uint32_t position,
			      enum callee_news news, uint64_t now)
{
	uint64_t tag = tag_of_tail_callers(hit, position);
	struct key_bucket *bucket = hit_key_bucket(hit, key_hashed_bucket(tag));
	uint32_t timed = 0;

	for (uint32_t way = KEY_WAYS; bucket && way-- > 0;)
		if (!LIKELY(LOAD_ONCE(bucket->tags[way]) != tag))
			timed |= hit_tell_tail_caller(hit, site, position, way, news, now);
	return timed;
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

SHARED void start_function(struct hit *hit, const struct site_spec *site, struct passage passage)
{
	struct frame frame = {0};

	classify(hit, site, passage.span, &frame);
	frame.position = passage.position;
	count_in_flight(hit, &frame);
	announce_start(hit, site, &frame,
		       span_stack_push(hit, hit_span_stack(hit, passage.span, true), passage.span,
				       &frame));
}

SHARED void on_function_entry(struct hit *hit, const struct site_spec *site, struct passage passage)
{
	if (passage.is_tail_callee)
		tell_tail_callers(hit, site, passage.position, CALLEE_ENTERED, 0);
	if (passage.span != NO_SPAN && make_way_for_call(hit, passage.span, passage.position))
		start_function(hit, site, passage);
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
	else if (exit != EXIT_TAIL_CALL || frame.state != FRAME_TIMED ||
		 !hit_park(hit, passage.span, &frame, true))
		finish_function(hit, site, passage.span, &frame, exit != EXIT_RETURN, now);
	return true;
}

SHARED enum callee_news news_of_exit(enum function_exit exit)
{
	return exit == EXIT_RETURN	     ? CALLEE_RETURNS
	       : exit == EXIT_UNKNOWN_CALLEE ? CALLEE_IS_LOST
					     : CALLEE_JUMPS_ON;
}

/* The exit is unmatched if it belongs to none of them, nor to a call of the function itself. */
SHARED void end_tail_callers(struct hit *hit, const struct site_spec *site, struct passage passage,
			     enum callee_news news, bool is_matched, uint64_t now)
{
	if (passage.is_tail_callee)
		is_matched |= tell_tail_callers(hit, site, passage.position, news, now);
	if (!is_matched)
		hit_count(hit, passage.span, COUNT_UNMATCHED, 1);
}

SHARED void on_function_exit(struct hit *hit, const struct site_spec *site, struct passage passage,
			     enum function_exit exit, uint64_t now)
{
	enum callee_news news = news_of_exit(exit);

	if (exit == EXIT_NONE)
		return;

	bool is_matched = passage.span == NO_SPAN || leave_function(hit, site, passage, exit, now);

	end_tail_callers(hit, site, passage, news, is_matched, now);
}

SHARED void on_function_site(struct hit *hit, const struct site_spec *site, uint32_t span)
{
	struct passage passage = {span,
				  (uint32_t)(hit_register(hit, STACK_POINTER) / sizeof(uint64_t)),
				  site->step.is_tail_callee};

	if (site->step.is_entry)
		on_function_entry(hit, site, passage);
	if (site->step.exit != EXIT_NONE) {
		uint64_t now = hit_now(hit);

		on_function_exit(hit, site, passage, exit_taken(hit, &site->step), now);
	}
}
