/* Where the open calls of a thread will leave results that lie in memory. Only an entry is told. */
#pragma once

#include "core/site.h"

enum { MAX_RESULT_ADDRESSES = 128 };

struct result_addresses {
	uint64_t depth;
	struct result_address {
		uint64_t stack_pointer;
		uint64_t address;
	} at[MAX_RESULT_ADDRESSES];
};

/* Forgets the calls below the stack pointer. Returns how many are left. */
SHARED uint64_t unwind_result_addresses(struct result_addresses *open, uint64_t stack_pointer)
{
	if (!open)
		return 0;
	for (uint32_t i = 0; i < MAX_RESULT_ADDRESSES; i++) {
		uint64_t top = LOAD_ONCE(open->depth) - 1;

		OPAQUE(top);
		if (top >= MAX_RESULT_ADDRESSES || open->at[top].stack_pointer >= stack_pointer)
			return top + 1;
		open->depth = top;
	}
	return 0;
}

/* The order of the writes lets a signal handler make calls of its own in between. */
SHARED void keep_result_address(struct result_addresses *open, uint64_t stack_pointer,
				uint64_t address)
{
	uint64_t depth = unwind_result_addresses(open, stack_pointer + 1);

	OPAQUE(depth);
	if (!open || depth >= MAX_RESULT_ADDRESSES)
		return;
	open->at[depth].stack_pointer = stack_pointer;
	COMPILER_BARRIER();
	open->depth = depth + 1;
	COMPILER_BARRIER();
	open->at[depth] = (struct result_address){stack_pointer, address};
}

/* At an exit, or back in the caller. 0 if it is not known. */
SHARED uint64_t find_result_address(struct result_addresses *open, uint64_t stack_pointer)
{
	uint64_t top = unwind_result_addresses(open, stack_pointer - CALL_PUSHES_BYTES) - 1;

	OPAQUE(top);
	return open && top < MAX_RESULT_ADDRESSES && open->at[top].stack_pointer <= stack_pointer
		       ? open->at[top].address
		       : 0;
}
