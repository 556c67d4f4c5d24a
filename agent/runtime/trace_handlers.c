/*
 * What runs at the hooks of a recording of calls. It records at least what -F and -N let through,
 * and rust_perf then filters exactly; so when in doubt, it records.
 */
#include "agent/runtime/hooks.agent.h"
#include "core/function_exits.h"

/* On arm64 a callee's stack pointer is its caller's, and must count as below that. */
SHARED uintptr_t position_of(const struct hook *hook, const uint64_t *registers)
{
	return entry_stack_pointer(hook, registers) - (IS_ARM64 ? sizeof(uintptr_t) : 0);
}

SHARED uint64_t call_payload(uint64_t id, uintptr_t position)
{
	return id << 32 | (uint32_t)(position / sizeof(position));
}

SHARED bool has_room(struct thread_state *thread)
{
	return ring_has_room(thread) || ring_make_room(thread);
}

SHARED void put_item(struct thread_state *thread, enum item_kind kind, uint64_t id,
		     uintptr_t position)
{
	if (has_room(thread))
		ring_put(thread, kind, runtime_now(), call_payload(id, position));
}

SHARED bool is_in_scope(const struct trace_state *state)
{
	return state->scope_depth >= runtime.recording.needs_scope;
}

SHARED bool is_muted(struct trace_state *state, uintptr_t position)
{
	if (position >= state->muted_below)
		state->muted_below = 0;
	return state->muted_below != 0;
}

SHARED uint32_t *jump_mark(struct trace_state *state, uintptr_t position)
{
	return &state->jumps[position / (2 * sizeof(position)) % JUMP_MARKS];
}

static uint32_t callee_id_at(uintptr_t address)
{
	FOR_EACH_AREA (area, runtime.directory) {
		const struct patch_file *file = (const void *)area->tables;

		if (area->state == AREA_PATCHED && area->owner == runtime.instance &&
		    file->first_id && address - area->bias - file->code_start < file->code_bytes)
			return file->first_id + (uint32_t)(address - area->bias - file->code_start);
	}
	return NO_CALLEE;
}

/* An inlined call has the stack pointer of the function around it, so these pair by their ids. */
SHARED void trace_argument(const struct hook *hook, const uint64_t *registers,
			   struct thread_state *thread)
{
	static const uint8_t arguments[] = {FIRST_ARGUMENTS};
	uint32_t id = callee_id_at(registers[*arguments]);

	if (id != NO_CALLEE)
		put_item(thread, hook->is_entry ? ITEM_PAIRED_CALL : ITEM_PAIRED_RETURN, id,
			 stack_pointer_at_hook(registers));
}

SHARED void trace_entry(const struct hook *hook, uintptr_t position, struct thread_state *thread)
{
	put_item(thread, ITEM_CALL, hook->id, position);
	if (hook->call_marks & MARK_SCOPE)
		thread->trace.scope_depth++;
	if (hook->call_marks & MARK_MUTE)
		thread->trace.muted_below = position;
}

SHARED void trace_return(const struct hook *hook, const uint64_t *registers,
			 struct thread_state *thread)
{
	struct trace_state *state = &thread->trace;
	uintptr_t position = position_of(hook, registers);
	uint64_t ended_scopes =
		(hook->call_marks & MARK_SCOPE) + (state->scope_ends_at == position);

	if (hook->id == NO_CALLEE) {
		*jump_mark(state, position) = 0;
		put_item(thread, ITEM_BACK_IN_CALLER, return_address_of(hook, registers), position);
	} else {
		put_item(thread, ITEM_RETURN, hook->id, position);
	}
	if (state->scope_ends_at == position)
		state->scope_ends_at = 0;
	if (state->scope_depth >= ended_scopes)
		state->scope_depth -= ended_scopes;
}

SHARED void trace_jump(const struct hook *hook, const uint64_t *registers,
		       struct thread_state *thread)
{
	struct hit hit = {.registers = registers, .hook = hook};
	const struct function_step *step = &site_of(hook)->spec.step;
	uintptr_t position = position_of(hook, registers);
	uint64_t destination = 0;

	if (hook->exit == EXIT_COMPUTED && exit_taken(&hit, step) == EXIT_NONE)
		return;
	if (hook->exit == EXIT_COMPUTED)
		read_operand(&hit, &step->destination, true, &destination);
	*jump_mark(&thread->trace, position) = (uint32_t)position;
	if ((hook->call_marks & MARK_SCOPE) && !thread->trace.scope_ends_at)
		thread->trace.scope_ends_at = position;
	if (hook->exit == EXIT_TAIL_CALL || hook->exit == EXIT_LOOP)
		put_item(thread, ITEM_TAIL_JUMP, return_address_of(hook, registers), position);
	else if (has_room(thread))
		ring_put_long(thread, ITEM_JUMP_AWAY, runtime_now(), callee_id_at(destination),
			      call_payload(return_address_of(hook, registers), position));
}

/* Code that is not traced itself matters only where a traced function has jumped to it. */
SHARED bool follows_jump(const struct hook *hook, const uint64_t *registers,
			 struct thread_state *thread)
{
	uintptr_t position = position_of(hook, registers);

	return *jump_mark(&thread->trace, position) == (uint32_t)position;
}

OUT_OF_LINE void trace_any_call(const struct hook *hook, const uint64_t *registers,
				struct thread_state *thread)
{
	uintptr_t position = position_of(hook, registers);

	if (hook->action == ACTION_TRACE_ARGUMENT)
		trace_argument(hook, registers, thread);
	else if (hook->id == NO_CALLEE ? !follows_jump(hook, registers, thread)
				       : is_muted(&thread->trace, position) ||
						 !(is_in_scope(&thread->trace) || hook->call_marks))
		return;
	else if (hook->is_entry)
		trace_entry(hook, position, thread);
	else if (hook->exit == EXIT_RETURN || hook->exit == EXIT_IN_CALLER)
		trace_return(hook, registers, thread);
	else
		trace_jump(hook, registers, thread);
}

void trace_unwinding(uintptr_t stack_pointer)
{
	struct thread_state *thread = own_thread();

	is_muted(&thread->trace, stack_pointer - 1);
	if (thread->ring.generation)
		put_item(thread, ITEM_UNWIND, 0, stack_pointer);
}

SLOW_PATH static void trace_slowly(const struct hook *hook, const uint64_t *registers)
{
	HANDLE_FULLY(trace_any_call, hook, registers);
}

/* For a function with no marks. False if the hit needs more than an item, or nothing. */
SHARED bool trace_quickly(const struct hook *hook, const uint64_t *registers, enum item_kind kind)
{
	struct thread_state *thread = own_thread();
	const struct trace_state *state = &thread->trace;
	uintptr_t position = position_of(hook, registers);

	if (!is_in_scope(state) || position < state->muted_below)
		return nothing_is_new();
#ifdef INJECTED
	/* A guard may have learned that the clock is forbidden. */
	if (!nothing_is_new())
		return false;
#endif
	if (!LIKELY(!(state->muted_below | state->scope_ends_at) && ring_has_room(thread)))
		return false;
	ring_put(thread, kind, read_ticks(), call_payload(hook->id, position));
	return true;
}

DEFINE_SITE_HANDLER(on_any_traced, trace_slowly(hook, registers));
DEFINE_SITE_HANDLER(on_traced_entry, if (!LIKELY(trace_quickly(hook, registers, ITEM_CALL)))
					     trace_slowly(hook, registers));
DEFINE_SITE_HANDLER(on_traced_return, if (!LIKELY(trace_quickly(hook, registers, ITEM_RETURN)))
					      trace_slowly(hook, registers));
DEFINE_SITE_HANDLER(on_untraced,
		    if (!LIKELY(nothing_is_new() && !follows_jump(hook, registers, own_thread())))
			    trace_slowly(hook, registers));

site_handler *trace_handler_for(const struct hook *hook)
{
	if (hook->action == ACTION_TRACE_ARGUMENT || hook->call_marks ||
	    runtime.clock != CLOCK_BY_TICKS)
		return on_any_traced;
	if (hook->id == NO_CALLEE)
		return on_untraced;
	if (hook->is_entry)
		return on_traced_entry;
	return hook->exit == EXIT_RETURN ? on_traced_return : on_any_traced;
}
