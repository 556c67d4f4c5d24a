/* The hooks of core/function_rules.h. */
#pragma once

#include "agent/runtime/hooks.agent.h"
#include "core/function_rules.h"

enum { JUMP_HOOKS = 4096 };

/* Stands in for the spec of a hook that reads no argument. */
static const struct site_spec plain_site = {.pairing = PAIR_BY_STACK};

OUT_OF_LINE static void unwind_on(struct thread_state *thread, uint32_t span, uint32_t position,
				  uint32_t most)
{
	while (most-- > 0 && !unwind_one(&(struct hit){thread, .has_query = true}, span, position))
		continue;
}

OUT_OF_LINE static bool park_on(struct thread_state *thread, uint32_t span, struct frame frame)
{
	return park_frame(&(struct hit){.thread = thread}, span, &frame);
}

OUT_OF_LINE static void hand_over_on(struct thread_state *thread, uint32_t span, struct frame frame,
				     uint64_t place)
{
	hand_over(&(struct hit){.thread = thread}, span, &frame, place);
}

OUT_OF_LINE static bool unpark_on(struct thread_state *thread, uint32_t span, uint32_t position,
				  struct frame *frame)
{
	return unpark_frame(&(struct hit){thread, .has_query = true}, span, position, frame);
}

SLOW_PATH static bool tell_on(struct thread_state *thread, uint64_t place, uint32_t way,
			      enum callee_event event, uint64_t now)
{
	return tell_tail_caller(&(struct hit){thread, .has_ticks = true}, place, way, event, now);
}

SHARED void hit_unwind(struct hit *hit, uint32_t span, uint32_t position, uint32_t most)
{
	unwind_on(hit->thread, span, position, most);
}

/* Here and below: with a query the calls go deep, and one more frame would be too many. */
SHARED bool hit_park(struct hit *hit, uint32_t span, const struct frame *frame)
{
	return hit->has_query ? park_frame(hit, span, frame) : park_on(hit->thread, span, *frame);
}

SHARED void hit_hand_over(struct hit *hit, uint32_t span, const struct frame *frame, uint64_t place)
{
	if (hit->has_query)
		hand_over(hit, span, frame, place);
	else
		hand_over_on(hit->thread, span, *frame, place);
}

SHARED struct unknown_callers *hit_unknown_callers(struct hit *hit)
{
	return &shared_of(hit)->unknown_callers;
}

SHARED void hit_report_caller(struct hit *hit, uint64_t return_address)
{
	report_caller(hit, return_address);
}

SHARED bool hit_unpark(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame)
{
	struct frame found;

	/* A copy, so that the caller's can stay in registers. */
	if (!unpark_on(hit->thread, span, position, &found))
		return false;
	frame_copy(frame, &found);
	return true;
}

SHARED bool hit_tell_tail_caller(struct hit *hit, uint64_t place, uint32_t way,
				 enum callee_event event, uint64_t now)
{
	return hit->has_query ? tell_tail_caller(hit, place, way, event, now)
			      : tell_on(hit->thread, place, way, event, now);
}

/* The shared memory may hold no pointer, so it gets a place in here. */
extern const struct hook *jump_hooks[JUMP_HOOKS] __attribute__((visibility("hidden")));

SHARED uint64_t hit_number_site(struct hit *hit)
{
	if (!hit->has_query || !hook_has_spec(hit->hook))
		return 0;

	uint32_t slot = slot_for_key((uintptr_t)hit->hook, JUMP_HOOKS);

	jump_hooks[slot] = hit->hook;
	return slot + 1;
}

SHARED bool is_live_hook(const struct hook *hook)
{
	FOR_EACH_AREA (area, runtime.directory)
		if (area_may_run(area) && (uintptr_t)hook - area->start < area->whole_bytes)
			return true;
	return false;
}

/* The callee may have unloaded the library that jumped to it. */
OUT_OF_LINE static const struct site_spec *site_of_jump(uint64_t number, uint32_t span)
{
	static const struct site_spec lost_site = {
		.values = {{{VALUE_NUMBER, .step_count = 1, .is_at_end = true}},
			   .steps = {{STEP_STOP, .detail = READ_FAILED}}}};
	const struct hook *hook = LOAD_ONCE(jump_hooks[(number - 1) % JUMP_HOOKS]);

	return is_live_hook(hook) && hook->id == span ? &site_of(hook)->spec : &lost_site;
}

SHARED const struct site_spec *hit_resume_site(struct hit *hit, uint64_t number, uint32_t span)
{
	return number ? site_of_jump(number, span) : &plain_site;
}
