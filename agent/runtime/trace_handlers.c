/*
 * What runs at the hooks of a recording of calls. It records at least what -F and -N let through,
 * and rust_perf then filters exactly; so when in doubt, it records.
 */
#include "agent/runtime/function_hooks.agent.h"

/* On arm64 a callee's stack pointer is its caller's, and must count as below that. */
SHARED uintptr_t position_of(const struct hook *hook, const uint64_t *registers)
{
	return entry_stack_pointer(hook, registers) - (IS_ARM64 ? sizeof(uintptr_t) : 0);
}

SHARED uint64_t call_payload(uint64_t id, uintptr_t position)
{
	return id << 32 | (uint32_t)(position / sizeof(position));
}

SHARED void put_item(struct thread_state *thread, enum item_kind kind, uint64_t id,
		     uintptr_t position)
{
	if (ring_find_room(thread))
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

SHARED bool has_result(const struct hook *hook)
{
	return hook_has_spec(hook) && has_recorded_values(&site_of(hook)->spec, true);
}

/* The clock is read last here, and first at a return, to keep the reading out of the call. */
OUT_OF_LINE static void put_call_with_arguments(const struct hook *hook, const uint64_t *registers,
						struct thread_state *thread)
{
	const struct site_spec *site = &site_of(hook)->spec;
	union value_receipt receipt = put_values(thread, registers, site, false);

	note_result_address(&(struct hit){thread, registers, hook, .has_query = true}, site);
	put_with_values(thread, receipt, ITEM_CALL, runtime_now(), 0,
			call_payload(hook->id, position_of(hook, registers)));
}

/* Takes off those that lie below the position, which have been left. Returns how many remain. */
SHARED uint32_t unwind_jumpers(struct jumpers *jumpers, uint32_t position)
{
	uint32_t count = LOAD_ONCE(jumpers->count) % (MAX_JUMPERS + 1);

	while (count > 0 && (int32_t)(jumpers->at[count - 1].position - position) < 0)
		count--;
	return jumpers->count = count;
}

/*
 * Only the site of a tail call knows how to read its function's result. An entry that is stale does
 * no harm: a result counts only for an open call of that function, at that position.
 */
OUT_OF_LINE static void await_result(const struct hook *hook, const uint64_t *registers,
				     struct thread_state *thread)
{
	struct ring *ring = ring_if_open(thread);
	uint32_t position = (uint32_t)call_payload(0, position_of(hook, registers));
	uint32_t count = ring ? unwind_jumpers(&ring->jumpers, position) : MAX_JUMPERS;
	uint32_t site = (uint32_t)hit_number_site(&(struct hit){.hook = hook, .has_query = true});

	for (uint32_t i = count; ring && i-- > 0 && ring->jumpers.at[i].position == position;)
		if (ring->jumpers.at[i].id == hook->id && ring->jumpers.at[i].site == site)
			return;
	if (count == MAX_JUMPERS)
		return;
	ring->jumpers.at[count] = (struct jumper){position, hook->id, site};
	COMPILER_BARRIER();
	ring->jumpers.count = count + 1;
}

/* Returns the next one at the position, or one with no site. */
OUT_OF_LINE static struct jumper take_jumper(struct thread_state *thread, uint32_t position)
{
	struct ring *ring = ring_if_open(thread);
	uint32_t count = ring ? unwind_jumpers(&ring->jumpers, position) : 0;
	struct jumper jumper = count ? ring->jumpers.at[count - 1] : (struct jumper){0};

	if (!count || jumper.position != position)
		return (struct jumper){0};
	COMPILER_BARRIER();
	ring->jumpers.count = count - 1;
	return jumper;
}

OUT_OF_LINE static void put_return_with_results(const struct hook *hook, const uint64_t *registers,
						struct thread_state *thread)
{
	uint64_t now = runtime_now();
	uint32_t position = (uint32_t)call_payload(0, position_of(hook, registers));
	bool is_own = hook->id != NO_CALLEE;
	uint64_t payload =
		(is_own ? hook->id : return_address_of(hook, registers)) << 32 | position;

	for (struct jumper jumper; (jumper = take_jumper(thread, position)).site;) {
		const struct site_spec *site = site_of_jump(jumper.site, jumper.id);

		if (has_recorded_values(site, true))
			put_with_values(thread, put_values(thread, registers, site, true),
					ITEM_JUMPER_RESULT, now, 0,
					(uint64_t)jumper.id << 32 | position);
	}
	if (has_result(hook))
		put_with_values(thread, put_values(thread, registers, &site_of(hook)->spec, true),
				ITEM_RETURN, now, 0, payload);
	else if (ring_find_room(thread))
		ring_put(thread, is_own ? ITEM_RETURN : ITEM_BACK_IN_CALLER, now, payload);
}

/* In these two, what reads values comes last, so that no frame lies above its own. */
SHARED void trace_entry(const struct hook *hook, const uint64_t *registers,
			struct thread_state *thread)
{
	uintptr_t position = position_of(hook, registers);

	if (!hook_has_spec(hook))
		put_item(thread, ITEM_CALL, hook->id, position);
	if (hook->call_marks & MARK_SCOPE)
		thread->trace.scope_depth++;
	if (hook->call_marks & MARK_MUTE)
		thread->trace.muted_below = position;
	if (hook_has_spec(hook))
		put_call_with_arguments(hook, registers, thread);
}

SHARED void trace_return(const struct hook *hook, const uint64_t *registers,
			 struct thread_state *thread)
{
	struct trace_state *state = &thread->trace;
	uintptr_t position = position_of(hook, registers);
	uint64_t ended_scopes =
		(hook->call_marks & MARK_SCOPE) + (state->scope_ends_at == position);

	if (hook->id == NO_CALLEE)
		*jump_mark(state, position) = 0;
	if (state->scope_ends_at == position)
		state->scope_ends_at = 0;
	if (state->scope_depth >= ended_scopes)
		state->scope_depth -= ended_scopes;
	if (runtime.settings.records_values)
		put_return_with_results(hook, registers, thread);
	else if (hook->id == NO_CALLEE)
		put_item(thread, ITEM_BACK_IN_CALLER, return_address_of(hook, registers), position);
	else
		put_item(thread, ITEM_RETURN, hook->id, position);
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
	else if (ring_find_room(thread))
		ring_put_long(thread, ITEM_JUMP_AWAY, runtime_now(), callee_id_at(destination),
			      call_payload(return_address_of(hook, registers), position));
	if (has_result(hook))
		await_result(hook, registers, thread);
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
		trace_entry(hook, registers, thread);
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
		return hook_has_spec(hook) ? on_any_traced : on_traced_entry;
	/* Any return may be that of a call which has jumped here, and has a result. */
	return hook->exit == EXIT_RETURN && !runtime.settings.records_values ? on_traced_return
									     : on_any_traced;
}
