/*
 * The rules for functions, which pair by stack pointer: it is the same at the entry and at each
 * exit. A frame that lies deeper than the current one was unwound.
 */
#pragma once

#include "core/rules.h"

#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
enum { STACK_POINTER = ARM64_SP, PROGRAM_COUNTER = ARM64_PC };
#else
enum { STACK_POINTER = X86_RSP, PROGRAM_COUNTER = X86_RIP };
#endif

/* The includer defines it: calls unwind_one until that is done, or `most` times. */
SHARED void hit_unwind(struct hit *hit, uint32_t span, uint32_t position, uint32_t most);

/* The innermost frame, or NULL. It is empty if that call was dropped. */
SHARED struct frame *top_frame(struct hit *hit, struct span_stack *span_stack, uint32_t span)
{
	return span_stack && span_stack->depth > 0
		       ? span_stack_frame(hit, span_stack, span, span_stack->depth - 1, false)
		       : NULL;
}

SHARED bool lies_below(const struct frame *frame, uint32_t position)
{
	return (int32_t)(frame->position - position) < 0;
}

/* Abandons a frame, or returns true once the innermost frame, if there is one, is not below the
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
	frame_discard(hit, frame, COUNT_ABANDONED);
	frame->state = FRAME_EMPTY;
	span_stack->depth--;
	return false;
}

/* Abandons the frames below the position, and returns the innermost one that is left. */
SHARED struct frame *unwind_to(struct hit *hit, uint32_t span, uint32_t position)
{
	struct span_stack *span_stack = hit_span_stack(hit, span, false);
	struct frame *frame = top_frame(hit, span_stack, span);

	if (!frame || (frame->state != FRAME_EMPTY && !lies_below(frame, position)))
		return frame;
	hit_unwind(hit, span, position, MAX_DEPTH + 2);
	return top_frame(hit, span_stack, span);
}

SHARED void on_function_entry(struct hit *hit, const struct site_spec *site, uint32_t position)
{
	struct frame *earlier = unwind_to(hit, site->span, position);
	struct frame frame = {0};

	if (earlier && earlier->state != FRAME_EMPTY && earlier->position == position) {
		if (earlier->is_looping) {
			earlier->is_looping = false;
			return;
		}
		hit_unwind(hit, site->span, position + 1, 1);
	}
	classify(hit, site, &frame);
	frame.position = position;
	count_in_flight(hit, &frame);
	announce_start(hit, site, &frame, span_stack_push(hit, site->span, &frame));
}

VERIFIED_ONCE int jump_is_taken(uint32_t condition, uint64_t flags)
{
	uint64_t carry = flags;
	uint64_t zero = flags >> 6;
	uint64_t less = flags >> 7 ^ flags >> 11;
	/* A bit for each of O, B, E, BE, S, P, L and LE. An odd condition is the opposite of one.
	 */
	uint64_t truths = (flags >> 11 & 1) | (carry & 1) << 1 | (zero & 1) << 2 |
			  ((carry | zero) & 1) << 3 | (flags >> 7 & 1) << 4 |
			  (flags >> 2 & 1) << 5 | (less & 1) << 6 | ((less | zero) & 1) << 7;

	return (int)((truths >> (condition >> 1 & 7) ^ condition) & 1);
}

SHARED enum function_exit exit_taken(struct hit *hit, const struct function_step *step)
{
	uint64_t destination = 0;

	if (step->condition >= CONDITION_X86 &&
	    !jump_is_taken(step->condition, hit_register(hit, X86_FLAGS)))
		return EXIT_NONE;
	if (step->exit != EXIT_COMPUTED)
		return step->exit;
	read_argument(hit, &step->destination, &destination);
	destination -= hit_register(hit, PROGRAM_COUNTER);
	if (destination == (uint64_t)step->part_distances[0])
		return EXIT_LOOP;
	for (int i = 0; i < FUNCTION_PARTS; i++)
		if (destination - (uint64_t)step->part_distances[i] < step->part_bytes[i])
			return EXIT_NONE;
	return EXIT_TAIL_CALL;
}

SHARED void on_function_exit(struct hit *hit, const struct site_spec *site, uint32_t position)
{
	uint64_t now = hit_now(hit);
	enum function_exit exit = exit_taken(hit, &site->step);

	if (exit == EXIT_NONE)
		return;

	struct frame *top = unwind_to(hit, site->span, position);
	bool is_its_own = top && (top->state == FRAME_EMPTY || top->position == position);
	struct frame frame = {0};

	if (exit == EXIT_LOOP) {
		if (top && is_its_own)
			top->is_looping = true;
	} else if (is_its_own && span_stack_pop(hit, site->span, &frame)) {
		finish_call(hit, site, &frame, now);
	} else {
		hit_count(hit, site->span, COUNT_UNMATCHED, 1);
	}
}

SHARED void on_function_site(struct hit *hit, const struct site_spec *site)
{
	uint32_t position = (uint32_t)(hit_register(hit, STACK_POINTER) / sizeof(uint64_t));

	if (site->step.is_entry)
		on_function_entry(hit, site, position);
	if (site->step.exit != EXIT_NONE)
		on_function_exit(hit, site, position);
}
