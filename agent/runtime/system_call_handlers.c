/* What runs before and behind one of the program's own system calls, to time it. */
#include <linux/sched.h>

#include "agent/runtime/function_hooks.agent.h"

SHARED uint32_t position_at(const struct hit *hit)
{
	return (uint32_t)(stack_pointer_at_hook(hit->registers) / sizeof(uint64_t));
}

SHARED bool makes_child(uint64_t number)
{
#ifdef SYS_vfork
	if (number == SYS_vfork)
		return true;
#endif
	return number == SYS_clone || number == SYS_clone3;
}

/* A thread that has never timed a call is given no slot here. */
SHARED bool may_have_open_call(struct thread_state *thread)
{
	if (thread->sharing != SHARED_IN_TURN)
		return has_slot(thread);
	take_thread_slot(thread);
	return true;
}

/*
 * Returns where the hit lies that this one has interrupted, or 0. Its frame may be half written,
 * and a handler on a higher stack must not take that for one that was left.
 */
SHARED uint32_t begin_hit(struct hit *hit)
{
	uint32_t outer = hit->thread->system_call_hit;

	hit->thread->system_call_hit = position_at(hit);
	COMPILER_BARRIER();
	if (!outer)
		return hit->thread->nested_system_call_hits = 0;
	/* A signal's frame is larger, and a handler makes fewer calls, unless that hit was jumped
	 * out of. */
	return position_at(hit) - outer + SAME_STACK_WORDS < 2 * SAME_STACK_WORDS ||
			       !++hit->thread->nested_system_call_hits
		       ? 0
		       : outer;
}

SHARED void end_hit(struct hit *hit, uint32_t outer)
{
	COMPILER_BARRIER();
	hit->thread->system_call_hit = outer;
}

SHARED void start_system_call(struct hit *hit, bool is_nested)
{
	const struct site_spec *site = &site_of(hit->hook)->spec;
	uint32_t number = (uint32_t)hit->registers[site->key.base];
	const struct system_call_entry *entry =
		&shared_of(hit)->system_calls.entries[number % MAX_SYSTEM_CALLS];
	uint32_t span = (LOAD_ONCE(entry->span) - 1) % (2 * MAX_SPANS);
	struct passage passage = {hit->hook->id, .position = position_at(hit)};
	bool is_ours =
		number < MAX_SYSTEM_CALLS && span < MAX_SPANS && entry->class == passage.span;

	/* A call that a signal handler has jumped out of must not end with this one. */
	if (!may_have_open_call(hit->thread)) {
		if (is_ours)
			take_thread_slot(hit->thread);
	} else if (!is_nested) {
		make_way_for_call(hit, passage.span, passage.position);
	}
	hit->thread->is_making_child = makes_child(number);
	if (is_ours)
		start_call(hit, site, passage, span);
}

SHARED bool is_on_top(struct hit *hit, struct passage passage)
{
	const struct frame *top =
		top_frame(hit, hit_span_stack(hit, passage.span, false), passage.span);

	return top && top->state != FRAME_EMPTY && top->position == passage.position;
}

/* A child comes by too, with a thread's state that is new, or that is its parent's. */
SHARED void end_system_call(struct hit *hit, bool is_nested)
{
	struct passage passage = {hit->hook->id, position_at(hit), .is_of_class = true};
	static const uint8_t results[] = {RESULT_REGISTERS};

	if ((hit->registers[*results] || !hit->thread->is_making_child) &&
	    may_have_open_call(hit->thread) && (!is_nested || is_on_top(hit, passage)))
		leave_function(hit, &site_of(hit->hook)->spec, passage, EXIT_RETURN, hit_now(hit));
}

OUT_OF_LINE static void start_any_system_call(const struct hook *hook, const uint64_t *registers,
					      struct thread_state *thread)
{
	struct hit hit = full_hit_on(thread, hook, registers);
	uint32_t outer = begin_hit(&hit);

	start_system_call(&hit, outer);
	end_hit(&hit, outer);
}

OUT_OF_LINE static void end_any_system_call(const struct hook *hook, const uint64_t *registers,
					    struct thread_state *thread)
{
	struct hit hit = full_hit_on(thread, hook, registers);
	uint32_t outer = begin_hit(&hit);

	end_system_call(&hit, outer);
	end_hit(&hit, outer);
}

/* A sandbox may give a child an empty block of thread-local storage. */
SHARED bool makes_child_without_state(int number, const uint64_t *registers)
{
	uint64_t flags = number == SYS_clone ? system_call_argument(registers, 0) : 0;

	if (number == SYS_clone3)
		read_own_memory(own_thread(), &flags, sizeof(flags),
				system_call_argument(registers, 0));
	return (flags & (CLONE_SETTLS | CLONE_THREAD)) == CLONE_SETTLS;
}

SHARED bool sets_thread_pointer(int number, const uint64_t *registers)
{
#ifdef __x86_64__
	enum { ARCH_SET_FS = 0x1002 };

	return number == SYS_arch_prctl && (int)system_call_argument(registers, 0) == ARCH_SET_FS;
#else
	return false;
#endif
}

/* musl's linker gives the first thread its final one, which points at itself as all of libc's do.
 */
SHARED bool is_libcs_thread_pointer(uint64_t address)
{
	uint64_t self = 0;

#ifdef INJECTED
	read_own_memory(own_thread(), &self, sizeof(self), address);
#endif
	return self && self == address;
}

/* Once a thread pointer is not libc's, even a look for the thread's state could crash. */
OUT_OF_LINE void handle_system_call(const struct hook *hook, const uint64_t *registers)
{
	static bool has_stopped;
	int number = hook->is_entry ? (int)registers[site_of(hook)->spec.key.base] : -1;
	bool sets_pointer = sets_thread_pointer(number, registers);

	if (LOAD_ONCE(has_stopped) ||
	    (sets_pointer && is_libcs_thread_pointer(system_call_argument(registers, 1))))
		return;
	if (sets_pointer || makes_child_without_state(number, registers))
		post_notice_once(&has_stopped, NOTICE_THREAD_POINTER_MOVED);
	else if (hook->is_entry)
		HANDLE_FULLY(start_any_system_call, hook, registers);
	else
		HANDLE_FULLY(end_any_system_call, hook, registers);
}

DEFINE_SITE_HANDLER(on_system_call, handle_system_call(hook, registers));

site_handler *system_call_handler(void)
{
	return on_system_call;
}
