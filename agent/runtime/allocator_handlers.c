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
	static const uint8_t numbers[] = {FIRST_ARGUMENTS};

	return registers[numbers[index]];
}

SHARED uintptr_t return_address_at_entry(uintptr_t stack_pointer, const uint64_t *registers)
{
#ifdef __x86_64__
	return *(const uintptr_t *)stack_pointer;
#else
	return registers[ARM64_X30];
#endif
}

/* Whether the last entry has passed its request on to this one, by a call or by a jump. */
SHARED bool is_passed_on(const struct allocator_visit *last, const struct allocator_visit *now)
{
	if (LIKELY(last->size != now->size || last->hook == now->hook))
		return false;
	if (now->return_address >= last->code_start && now->return_address <= last->code_end)
		return now->stack_pointer < last->stack_pointer;
	return now->stack_pointer == last->stack_pointer &&
	       now->return_address == last->return_address && (now->kind & last->onward_kinds);
}

SHARED void count_allocation(const struct hook *hook, const uint64_t *registers)
{
	if (!is_timing(hook))
		return;

	struct thread_state *thread = own_thread();
	struct allocator_entry entry = site_of(hook)->spec.allocator;
	uint64_t first = argument_at(registers, 0);
	uintptr_t stack_pointer = entry_stack_pointer(hook, registers);
	struct allocator_visit now = {
		hook,
		site_of(hook)->recorded_start,
		site_of(hook)->recorded_end,
		argument_at(registers, entry.size_argument) * (entry.has_count_before ? first : 1),
		stack_pointer,
		return_address_at_entry(stack_pointer, registers),
		1U << entry.kind,
		entry.kind == ALLOCATES_ALIGNED || (entry.kind == REALLOCATES && !first)
			? ~0U
			: 1U << entry.kind,
	};

	/* To reallocate to no size is to free. */
	if (LIKELY(!is_passed_on(&thread->last_allocation, &now) && now.size < IMPOSSIBLE_BYTES &&
		   (now.size || entry.kind != REALLOCATES || !first))) {
		add_on_this_thread(&thread->allocated.count, 1);
		add_on_this_thread(&thread->allocated.bytes, now.size);
	}
	thread->last_allocation = now;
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
