/* The hooks of core/function_rules.h, and of scoped probes, shaped so that the verifier checks each
 * of them once. */
#pragma once

#include "bpf/hooks.bpf.h"
#include "core/function_rules.h"

struct unknown_callers unknown_callers;

SHARED struct unknown_callers *hit_unknown_callers(struct hit *hit)
{
	return &unknown_callers;
}

VERIFIED_ONCE int park_on_thread(uint32_t span, const struct frame *frame)
{
	struct hit hit = current_hit(NULL);

	return config.has_functions && frame && park_frame(&hit, span, frame);
}

VERIFIED_ONCE int hand_over_on_thread(uint32_t site_index, uint32_t span, const struct frame *frame,
				      uint64_t place)
{
	struct hit hit = current_hit(NULL);

	hit.site = site_index;
	if (config.has_functions && frame)
		hand_over(&hit, span, frame, place);
	return 0;
}

VERIFIED_ONCE int report_caller_on_thread(uint64_t return_address)
{
	report_caller(&(struct hit){0}, return_address);
	return 0;
}

VERIFIED_ONCE int unpark_on_thread(uint32_t span, uint32_t position, struct frame *frame)
{
	struct hit hit = current_hit(NULL);

	return config.has_functions && frame && unpark_frame(&hit, span, position, frame);
}

SHARED uint64_t hit_number_site(struct hit *hit)
{
	return hit->site;
}

SHARED const struct site_spec *hit_resume_site(struct hit *hit, uint64_t number, uint32_t span)
{
	hit->site = (uint32_t)number;
	return site_at(hit->site);
}

VERIFIED_ONCE int tell_on_thread(uint64_t place, uint32_t way, enum callee_event event,
				 uint64_t now)
{
	struct hit hit = current_hit(NULL);

	return config.has_functions && tell_tail_caller(&hit, place, way, event, now);
}

SHARED bool hit_park(struct hit *hit, uint32_t span, const struct frame *frame)
{
	return park_on_thread(span, frame);
}

SHARED void hit_hand_over(struct hit *hit, uint32_t span, const struct frame *frame, uint64_t place)
{
	hand_over_on_thread(hit->site, span, frame, place);
}

SHARED void hit_report_caller(struct hit *hit, uint64_t return_address)
{
	report_caller_on_thread(return_address);
}

SHARED bool hit_unpark(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame)
{
	return unpark_on_thread(span, position, frame);
}

SHARED bool hit_tell_tail_caller(struct hit *hit, uint64_t place, uint32_t way,
				 enum callee_event event, uint64_t now)
{
	return tell_on_thread(place, way, event, now);
}

/* It is read only where a tail call needs it. */
VERIFIED_ONCE uint64_t return_address_at(uint32_t site_index)
{
	const struct site_spec *site = site_at(site_index);
	struct hit hit = hit_from_task();
	uint64_t address = 0;

	if (!site || (!site->step.is_tail_callee && site->step.exit <= EXIT_RETURN))
		return 0;
	if (site->step.exit == EXIT_IN_CALLER)
		return hit_register(&hit, PROGRAM_COUNTER);
	if (!CALL_PUSHES_BYTES)
		return hit_register(&hit, ARM64_X30);
	bpf_probe_read_user(&address, sizeof(address),
			    (const void *)hit_register(&hit, STACK_POINTER));
	return address;
}

VERIFIED_ONCE uint32_t position_at(uint32_t site_index)
{
	const struct site_spec *site = site_at(site_index);
	struct hit hit = hit_from_task();

	if (!site)
		return 0;

	uint64_t base =
		hit_register(&hit, site->step.is_by_frame_pointer ? FRAME_POINTER : STACK_POINTER);

	return (uint32_t)((base + site->step.frame_bytes) / sizeof(uint64_t)) - 1;
}

VERIFIED_ONCE int note_result_address_at(uint32_t site_index)
{
	const struct site_spec *site = site_at(site_index);
	struct hit hit = hit_from_task();

	if (site)
		note_result_address(&hit, site);
	return 0;
}

SHARED void on_function_site(struct hit *hit, const struct site_spec *site)
{
	uint64_t stack_pointer = hit_register(hit, STACK_POINTER) -
				 (uint64_t)(site->step.exit == EXIT_IN_CALLER) * CALL_PUSHES_BYTES;
	struct passage passage = {site->span, (uint32_t)(stack_pointer / sizeof(uint64_t)),
				  return_address_at(hit->site), site->step.is_tail_callee,
				  .is_inside = site->step.is_inside};

	if (site->step.is_inside)
		passage.position = position_at(hit->site);
	if (site->step.is_entry && (!site->step.is_inside || is_taken(hit, &site->step)))
		on_function_entry(hit, site, passage);
	if (site->step.exit != EXIT_NONE) {
		uint64_t now = hit_now(hit);

		on_function_exit(hit, site, passage, exit_taken(hit, &site->step), now);
	}
}

VERIFIED_ONCE int unwind_on_thread(uint32_t tid, uint32_t span, uint32_t position)
{
	struct hit hit = {.tid = tid};

	return unwind_one(&hit, span, position);
}

struct unwinding {
	uint32_t tid;
	uint32_t span;
	uint32_t position;
};

static long unwind_next(uint32_t round, const struct unwinding *unwinding)
{
	long is_done = unwind_on_thread(unwinding->tid, unwinding->span, unwinding->position);

	/* The verifier must see a result of 0 or 1, which clang 18 and later take as known. */
	OPAQUE(is_done);
	return is_done & 1;
}

SHARED void hit_unwind(struct hit *hit, uint32_t span, uint32_t position, uint32_t most)
{
	if (most == 1)
		unwind_on_thread(hit->tid, span, position);
	else
		bpf_loop(most, unwind_next, &(struct unwinding){hit->tid, span, position}, 0);
}

struct thread_unwinding {
	uint32_t tid;
	struct scope_unwinding search;
};

VERIFIED_ONCE int unwind_scope_on_thread(struct thread_unwinding *unwinding)
{
	if (!config.has_probes || !unwinding)
		return true;

	struct hit hit = {.tid = unwinding->tid};

	return unwind_scope(&hit, &unwinding->search);
}

static long unwind_next_scope(uint32_t round, struct thread_unwinding *unwinding)
{
	long is_done = unwind_scope_on_thread(unwinding);

	OPAQUE(is_done);
	return is_done & 1;
}

SHARED bool hit_may_be_nested(struct hit *hit)
{
	return true;
}

SHARED void hit_unwind_scopes(struct hit *hit, uint32_t span, uint32_t position, bool is_end)
{
	bpf_loop(MOST_UNWINDING_STEPS, unwind_next_scope,
		 &(struct thread_unwinding){hit->tid, {span, position, .is_end = is_end}}, 0);
}
