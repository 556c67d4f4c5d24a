/*
 * What runs at an allocator's entries. It only adds to the thread's totals, of which a tracked call
 * takes the difference.
 */
#include "agent/machine/stub.h"
#include "agent/runtime/thread.h"

/* More than any address space. Such requests would soon make a sum wrap round. */
#define IMPOSSIBLE_BYTES (UINT64_C(1) << 47)

SHARED uint64_t argument_at(const uint64_t *registers, size_t index)
{
	static const uint8_t numbers[] = {FUNCTION_ARGUMENTS};

	return registers[numbers[index]];
}

SHARED bool may_pass_on(const struct allocator_visit *earlier, const struct allocator_request *now)
{
	return earlier->request.size == now->size || earlier->entry.may_resize;
}

SHARED bool is_called_by(const struct allocator_visit *earlier, const struct allocator_request *now)
{
	uintptr_t call = now->return_address - 1;

	return now->stack_pointer < earlier->request.stack_pointer &&
	       (call - earlier->code_start < earlier->entry.own_bytes ||
		(call >= earlier->helpers_start && call < earlier->helpers_end &&
		 may_pass_on(earlier, now)));
}

/* One place in the program may also call different entries in turn, by a pointer or a wrapper. */
SHARED bool is_jumped_to_by(const struct allocator_visit *last, const struct allocator_request *now,
			    enum allocator_kind kind)
{
	return !last->entry.never_jumps_on && now->stack_pointer == last->request.stack_pointer &&
	       now->return_address == last->request.return_address && may_pass_on(last, now) &&
	       (last->entry.kind == kind || last->entry.kind == ALLOCATES_ALIGNED ||
		last->entry.may_resize ||
		(last->entry.kind == REALLOCATES && !last->request.old_block));
}

/* Makes this entry the last. True if an earlier one has passed its request on to it. */
SHARED bool change_entry(struct thread_state *thread, const struct patched_site *site,
			 const struct allocator_request *now)
{
	struct allocator_visit *last = &thread->last_allocation;
	struct allocator_visit *caller = &thread->calling_allocation;
	bool is_other = last->hook != &site->hook;
	/* No request comes back to its first entry, so that is the next turn of a loop. */
	bool may_be_jumped_to = is_other && thread->first_allocator_entry != &site->hook;
	bool is_passed_on = true;

	if (is_other && is_called_by(last, now)) {
		*caller = *last;
	} else if (!(may_be_jumped_to && is_jumped_to_by(last, now, site->spec.allocator.kind)) &&
		   !(caller->hook && caller->hook != &site->hook && is_called_by(caller, now))) {
		caller->hook = NULL;
		is_passed_on = false;
	}
	thread->first_allocator_entry =
		is_passed_on ? thread->first_allocator_entry ?: last->hook : NULL;
	last->hook = &site->hook;
	last->code_start = site->address;
	last->helpers_start = site->helpers_start;
	last->helpers_end = site->helpers_end;
	last->entry = site->spec.allocator;
	return is_passed_on;
}

SHARED void count_allocation(const struct hook *hook, const uint64_t *registers)
{
	if (!is_timing(hook))
		return;

	struct thread_state *thread = own_thread();
	const struct allocator_entry *entry = &site_of(hook)->spec.allocator;
	uintptr_t stack_pointer = entry_stack_pointer(hook, registers);
	struct allocator_request now = {
		argument_at(registers, entry->size_argument) *
			(entry->has_count_before ? argument_at(registers, entry->size_argument - 1)
						 : 1),
		stack_pointer,
		return_address_at_entry(stack_pointer, registers),
		argument_at(registers, 0),
	};
	bool is_passed_on =
		(thread->last_allocation.hook != hook || thread->first_allocator_entry) &&
		change_entry(thread, site_of(hook), &now);

	thread->last_allocation.request = now;
	/* To reallocate to no size is to free. */
	if (LIKELY(!is_passed_on && now.size < IMPOSSIBLE_BYTES &&
		   (now.size || entry->kind != REALLOCATES || !now.old_block))) {
		add_on_this_thread(&thread->allocated.count, 1);
		add_on_this_thread(&thread->allocated.bytes, now.size);
	}
}

OUT_OF_LINE void handle_allocator(const struct hook *hook, const uint64_t *registers)
{
	count_allocation(hook, registers);
}

DEFINE_SITE_HANDLER(on_allocator_entry, count_allocation(hook, registers));

site_handler *allocator_handler(void)
{
	return on_allocator_entry;
}
