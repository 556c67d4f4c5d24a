/*
 * The hit path of function calls. The agent records at least what -F and -N let through, and
 * rust_perf then filters exactly; so when in doubt, it records.
 */
#pragma once

#include "agent/calls/edges.h"
#include "agent/runtime/ring.h"

struct call_filter_state {
	/* Open calls of -F functions. Unwinding can leave it too high. */
	uint64_t scope_depth;
	/* The place of the open call of a -N function, or 0. */
	uintptr_t muted_below;
	/* The place of a patched -F function that has made a tail call, or 0. */
	uintptr_t scope_ends_at;
};

extern __thread struct call_filter_state this_filter __attribute__((tls_model("initial-exec")));

SHARED uint64_t call_payload(uint32_t callee_id, uintptr_t position)
{
	return (uint64_t)callee_id << 32 | (uint32_t)(position / sizeof(position));
}

static inline bool put_call(enum item_kind kind, uint32_t callee_id, uintptr_t position)
{
	if (!ring_has_room(own_thread()) && !ring_make_room(own_thread()))
		return false;
	ring_put(own_thread(), kind, runtime_now(), call_payload(callee_id, position));
	return true;
}

SHARED bool is_in_scope(void)
{
	return this_filter.scope_depth >= runtime.recording.needs_scope;
}

SHARED bool is_muted(uintptr_t position)
{
	if (position >= this_filter.muted_below)
		this_filter.muted_below = 0;
	return this_filter.muted_below != 0;
}

/* Takes the place of mcount where all frames are usual, and the clock is the processor's. */
KEEPS_REGISTERS void on_mcount(void);
/* The same for any frame and clock. */
KEEPS_REGISTERS void on_any_mcount(void);

#ifdef __x86_64__
/* They find the return address on the stack. */
#define RETURN_SLOT_PARAMETER void
KEEPS_REGISTERS void on_fentry(void);
#else
#define RETURN_SLOT_PARAMETER uintptr_t *slot
#endif

/* Called by the return stubs. */
KEEPS_REGISTERS void on_return(RETURN_SLOT_PARAMETER);
/* Called on the way into a function that looks at its caller. Undoes the hook of a tail call. */
KEEPS_REGISTERS void on_caller_check(RETURN_SLOT_PARAMETER);

void on_function_enter(void *function, void *caller);
void on_function_exit(void *function, void *caller);
/* The thread is about to go on further up its stack, and leave the calls below this position. */
void on_unwind(uintptr_t position);

/* For the hooks of a patched function. */
site_handler *patched_call_handler_for(const struct hook *hook);
