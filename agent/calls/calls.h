/*
 * The hit path of function calls. The agent records at least what -F and -N let through, and
 * rust_perf then filters exactly; so when in doubt, it records.
 */
#pragma once

#include "agent/calls/edges.h"
#include "core/machine.h"

struct call_filter_state {
	/* Open calls of -F functions. Unwinding can leave it too high. */
	uint64_t scope_depth;
	/* The place of the open call of a -N function, or 0. */
	uintptr_t muted_below;
};

extern __thread struct call_filter_state this_filter __attribute__((tls_model("initial-exec")));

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
