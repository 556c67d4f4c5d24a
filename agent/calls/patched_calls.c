/* What runs at the entry and the exits of a function that is recorded without a hook of its own. */
#include "agent/calls/calls.h"
#include "agent/runtime/hooks.agent.h"
#include "core/function_exits.h"

/* On arm64 a callee's stack pointer is its caller's, and must count as below that. */
SHARED uintptr_t position_of(const struct hook *hook, const uint64_t *registers)
{
	return entry_stack_pointer(hook, registers) - (IS_ARM64 ? sizeof(uintptr_t) : 0);
}

SLOW_PATH static void enter(const struct hook *hook, uintptr_t position)
{
	if (!is_timing(hook) || is_muted(position) || !(is_in_scope() || hook->call_marks) ||
	    !put_call(ITEM_CALL, hook->id, position))
		return;
	if (hook->call_marks & MARK_SCOPE)
		this_filter.scope_depth++;
	if (hook->call_marks & MARK_MUTE)
		this_filter.muted_below = position;
}

SLOW_PATH static void leave(const struct hook *hook, uintptr_t position, enum item_kind kind)
{
	if (!is_timing(hook) || is_muted(position) || !(is_in_scope() || hook->call_marks))
		return;
	put_call(kind, hook->id, position);

	uint64_t ended_scopes = (hook->call_marks & MARK_SCOPE) != 0;

	if (kind == ITEM_TAIL_JUMP) {
		if (ended_scopes && !this_filter.scope_ends_at)
			this_filter.scope_ends_at = position;
		return;
	}
	if (this_filter.scope_ends_at == position) {
		this_filter.scope_ends_at = 0;
		ended_scopes++;
	}
	if (this_filter.scope_depth >= ended_scopes)
		this_filter.scope_depth -= ended_scopes;
}

SLOW_PATH static void follow_jump(const struct hook *hook, const uint64_t *registers)
{
	const struct patched_site *site = site_of(hook);
	struct hit hit = {.registers = registers, .hook = hook};
	uint64_t destination = 0;

	if (exit_taken(&hit, &site->spec.step) == EXIT_NONE)
		return;
	read_operand(&hit, &site->spec.step.destination, true, &destination);
	leave(hook, position_of(hook, registers),
	      destination >= site->recorded_start && destination < site->recorded_end
		      ? ITEM_TAIL_JUMP
		      : ITEM_CUT_SHORT);
}

/* For a function with no marks. False if the hit needs more than an item, or nothing. */
SHARED bool pass_quickly(const struct hook *hook, uintptr_t position, enum item_kind kind)
{
	if (!is_in_scope() || position < this_filter.muted_below)
		return nothing_is_new();
	if (!LIKELY(!(this_filter.muted_below | this_filter.scope_ends_at) &&
		    ring_has_room(own_thread())))
		return false;
	ring_put(own_thread(), kind, read_ticks(), call_payload(hook->id, position));
	return true;
}

SHARED enum item_kind item_of_exit(const struct hook *hook)
{
	if (hook->exit == EXIT_RETURN)
		return ITEM_RETURN;
	return hook->exit == EXIT_UNKNOWN_CALLEE ? ITEM_CUT_SHORT : ITEM_TAIL_JUMP;
}

DEFINE_SITE_HANDLER(on_any_patched_entry, enter(hook, position_of(hook, registers)));
DEFINE_SITE_HANDLER(on_any_patched_exit,
		    leave(hook, position_of(hook, registers), item_of_exit(hook)));
DEFINE_SITE_HANDLER(on_patched_jump, follow_jump(hook, registers));
DEFINE_SITE_HANDLER(on_patched_entry,
		    if (!LIKELY(pass_quickly(hook, position_of(hook, registers), ITEM_CALL)))
			    enter(hook, position_of(hook, registers)));
DEFINE_SITE_HANDLER(on_patched_return,
		    if (!LIKELY(pass_quickly(hook, position_of(hook, registers), ITEM_RETURN)))
			    leave(hook, position_of(hook, registers), ITEM_RETURN));

site_handler *patched_call_handler_for(const struct hook *hook)
{
	bool is_quick = !hook->call_marks && runtime.clock == CLOCK_BY_TICKS;

	if (hook->is_entry)
		return is_quick ? on_patched_entry : on_any_patched_entry;
	if (hook->exit == EXIT_COMPUTED)
		return on_patched_jump;
	return is_quick && hook->exit == EXIT_RETURN ? on_patched_return : on_any_patched_exit;
}
