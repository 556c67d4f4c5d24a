/* What runs at the entry and the exits of a timed function. */
#include "agent/runtime/function_hooks.agent.h"

const struct hook *jump_hooks[JUMP_HOOKS];

SHARED struct passage passage_inside(const struct hook *hook, const uint64_t *registers)
{
	const struct function_step *step = &site_of(hook)->spec.step;
	uintptr_t base = step->is_by_frame_pointer ? registers[FRAME_POINTER]
						   : stack_pointer_at_hook(registers);

	return (struct passage){
		hook->id, (uint32_t)((base + (uintptr_t)step->frame_bytes) / sizeof(uint64_t)) - 1,
		hook->exit > EXIT_RETURN ? return_address_of(hook, registers) : 0,
		.is_inside = true};
}

SHARED struct passage passage_of_call(const struct hook *hook, const uint64_t *registers)
{
	return (struct passage){
		hook->id, (uint32_t)(entry_stack_pointer(hook, registers) / sizeof(uint64_t)),
		return_address_of(hook, registers), .is_tail_callee = hook->is_tail_callee};
}

SHARED struct passage passage_of(const struct hook *hook, const uint64_t *registers)
{
	return hook->is_inside ? passage_inside(hook, registers) : passage_of_call(hook, registers);
}

/* With no query, only its step is read. */
SHARED const struct site_spec *bare_spec_of(const struct hook *hook)
{
	return hook->is_inside ? &site_of(hook)->spec : &plain_site;
}

SHARED void pass(struct hit *hit, const struct site_spec *site, bool is_entry)
{
	const struct hook *hook = hit->hook;
	uint64_t now = is_entry ? 0 : hit_now(hit);
	struct passage passage = passage_of(hook, hit->registers);

	if (!has_slot(hit->thread))
		take_thread_slot(hit->thread);
	if (is_entry)
		on_function_entry(hit, site, passage);
	else
		on_function_exit(hit, site, passage, hook->exit, now);
}

SHARED const struct site_spec *spec_of(const struct hook *hook)
{
	static const struct site_spec inlined_sites[] = {
		{.pairing = PAIR_BY_STACK, .step.is_inlined = true},
		{.pairing = PAIR_BY_STACK, .step = {.is_inlined = true, .may_continue = true}}};
	const struct site_spec *own = &site_of(hook)->spec;

	if (hook_has_spec(hook))
		return own;
	return hook->is_inside && own->step.is_inlined ? &inlined_sites[own->step.may_continue]
						       : &plain_site;
}

OUT_OF_LINE static void enter_any_function(const struct hook *hook, const uint64_t *registers,
					   struct thread_state *thread)
{
	struct hit hit = full_hit_on(thread, hook, registers);

	if (!has_slot(thread))
		take_thread_slot(thread);
	note_result_address(&hit, spec_of(hook));
	pass(&hit, spec_of(hook), true);
}

OUT_OF_LINE static void end_any_tail_callers(const struct hook *hook, const uint64_t *registers,
					     struct thread_state *thread, enum function_exit exit,
					     bool is_matched, uint64_t now)
{
	struct hit hit = full_hit_on(thread, hook, registers);

	end_tail_callers(&hit, passage_of(hook, registers), exit, is_matched, now);
}

/* As on_function_exit. `is_matched` is a parameter only so that the last call can be a jump. */
OUT_OF_LINE static void leave_any_function(const struct hook *hook, const uint64_t *registers,
					   struct thread_state *thread, enum function_exit exit,
					   bool is_matched, uint64_t now)
{
	struct hit hit = full_hit_on(thread, hook, registers);

	if (!has_slot(thread))
		take_thread_slot(thread);
	if (exit == EXIT_COMPUTED)
		exit = exit_taken(&hit, &site_of(hook)->spec.step);
	if (exit == EXIT_NONE)
		return;
	is_matched = hook->id != NO_SPAN &&
		     leave_function(&hit, spec_of(hook), passage_of(hook, registers), exit, now);
	if (hook->is_tail_callee || !is_matched || exit == EXIT_UNKNOWN_CALLEE)
		TAIL_CALL end_any_tail_callers(hook, registers, thread, exit, is_matched, now);
}

/* Each step is a function that ends in the next, so that no frame has another's variables. */
OUT_OF_LINE void pass_any_function(const struct hook *hook, const uint64_t *registers,
				   struct thread_state *thread)
{
	if (hook->is_entry)
		enter_any_function(hook, registers, thread);
	else
		leave_any_function(hook, registers, thread, hook->exit, false, runtime_now());
}

SHARED struct hit plain_hit(const struct hook *hook, const uint64_t *registers)
{
	return (struct hit){own_thread(), registers, hook, .has_ticks = true};
}

KEEPS_REGISTERS __attribute__((noinline)) static void enter_plainly(const struct hook *hook,
								    const uint64_t *registers)
{
	struct hit hit = plain_hit(hook, registers);

	if (is_timing(hook))
		pass(&hit, bare_spec_of(hook), true);
}

KEEPS_REGISTERS __attribute__((noinline)) static void leave_plainly(const struct hook *hook,
								    const uint64_t *registers)
{
	struct hit hit = plain_hit(hook, registers);

	if (is_timing(hook))
		pass(&hit, bare_spec_of(hook), false);
}

/* False, with nothing changed, unless the call lies plainly on top of its span stack. */
SHARED bool pass_in_block(struct hit *hit, bool is_entry, bool is_inside)
{
	const struct site_spec *site = is_inside ? &site_of(hit->hook)->spec : &plain_site;
	struct passage passage =
		(is_inside ? passage_inside : passage_of_call)(hit->hook, hit->registers);
	struct span_stack *span_stack = &hit->block->span_stack;
	const struct frame *top =
		hit->is_nested ? top_frame(hit, span_stack, passage.span) : &span_stack->outermost;
	struct frame frame = {0};

	if (hit->is_nested && !LIKELY(top && top->state == FRAME_TIMED &&
				      (!is_entry || !lies_below(top, passage.position + 1))))
		return false;
	if (!LIKELY(is_entry ? !span_stack->parked : top->position == passage.position))
		return false;
	if (is_entry) {
		start_call(hit, &plain_site, passage, passage.span);
		return true;
	}

	uint64_t now = read_ticks();

	span_stack_pop(hit, span_stack, passage.span, &frame);
	finish_call(hit, site, passage.span, &frame, now);
	return true;
}

SHARED void pass_plainly(const struct hook *hook, const uint64_t *registers, bool is_entry)
{
	if (is_entry)
		enter_plainly(hook, registers);
	else
		leave_plainly(hook, registers);
}

SHARED struct hit simple_hit(const struct hook *hook, const uint64_t *registers)
{
	struct hit hit = plain_hit(hook, registers);

	hit.is_simple = true;
	hit.block = recent_block(hit.thread, hook->id);
	return hit;
}

SHARED void pass_recursively(const struct hook *hook, const uint64_t *registers, bool is_entry)
{
	struct hit hit = simple_hit(hook, registers);
	struct hit nested = hit;

	nested.is_nested = true;
	if (!LIKELY(hit.block && (hit.block->span_stack.depth == !is_entry
					  ? pass_in_block(&hit, is_entry, false)
					  : pass_in_block(&nested, is_entry, false))))
		pass_plainly(hook, registers, is_entry);
}

DEFINE_SITE_HANDLER(on_recursive_entry, pass_recursively(hook, registers, true));
DEFINE_SITE_HANDLER(on_recursive_return, pass_recursively(hook, registers, false));

KEEPS_REGISTERS __attribute__((noinline)) static void expect_recursion(const struct hook *hook);

/* As the simple handlers of probes: the quickest is for the only open call of its function. */
SHARED void pass_simply(const struct hook *hook, const uint64_t *registers, bool is_entry)
{
	struct hit hit = simple_hit(hook, registers);

	if (LIKELY(hit.block && hit.block->span_stack.depth == !is_entry &&
		   pass_in_block(&hit, is_entry, false)))
		return;
	if (hit.block && hit.block->span_stack.depth > !is_entry)
		expect_recursion(hook);
	pass_plainly(hook, registers, is_entry);
}

/* Other code may pass the end of such a call, while none is open. */
SHARED void pass_inside(const struct hook *hook, const uint64_t *registers, bool is_entry)
{
	struct hit hit = simple_hit(hook, registers);
	const struct span_stack *span_stack = hit.block ? &hit.block->span_stack : NULL;

	if (!LIKELY(span_stack && span_stack->depth == !is_entry &&
		    pass_in_block(&hit, is_entry, true)) &&
	    (is_entry || !span_stack || span_stack->depth || span_stack->parked))
		pass_plainly(hook, registers, is_entry);
}

DEFINE_SITE_HANDLER(on_inside_entry, pass_inside(hook, registers, true));
DEFINE_SITE_HANDLER(on_inside_end, pass_inside(hook, registers, false));
DEFINE_SITE_HANDLER(on_any_function, HANDLE_FULLY(pass_any_function, hook, registers));
DEFINE_SITE_HANDLER(on_plain_entry, enter_plainly(hook, registers));
DEFINE_SITE_HANDLER(on_plain_exit, leave_plainly(hook, registers));
DEFINE_SITE_HANDLER(on_simple_entry, pass_simply(hook, registers, true));
DEFINE_SITE_HANDLER(on_simple_return, pass_simply(hook, registers, false));

/* rust_perf may have given the hook another handler meanwhile, which then stays. */
KEEPS_REGISTERS static void expect_recursion(const struct hook *hook)
{
	__sync_bool_compare_and_swap(&((struct hook *)hook)->handler,
				     hook->is_entry ? on_simple_entry : on_simple_return,
				     hook->is_entry ? on_recursive_entry : on_recursive_return);
}

site_handler *function_handler_for(const struct hook *hook)
{
	if (hook_has_spec(hook) || hook->exit == EXIT_COMPUTED || runtime.settings.is_recording ||
	    runtime.settings.tracks_calls || runtime.clock != CLOCK_BY_TICKS)
		return on_any_function;
	if (hook->is_inside && hook->is_entry)
		return site_of(hook)->spec.step.may_continue ? on_plain_entry : on_inside_entry;
	if (hook->is_inside)
		return hook->exit == EXIT_RETURN && !runtime.settings.is_labelled ? on_inside_end
										  : on_plain_exit;
	if (hook->is_entry)
		return hook->is_tail_callee ? on_plain_entry : on_simple_entry;
	/* The entry may have given the call a label. */
	if (hook->is_tail_callee || runtime.settings.is_labelled)
		return on_plain_exit;
	return hook->exit == EXIT_RETURN ? on_simple_return : on_plain_exit;
}
