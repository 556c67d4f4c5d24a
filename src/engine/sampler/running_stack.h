/* Takes one sample of a thread that runs, without a stop. */
#pragma once

#include <sys/types.h>

#include "code/frame_rules.h"

/*
 * Waits up to `patience_ms` for the thread to be on a CPU. Returns 0, EAGAIN if it never was, or
 * another errno. `stack` will point into `room`, which has BLOCKED_STACK_BYTES.
 */
int read_running_stack(pid_t tid, int patience_ms, char *room, struct unwind_state *state,
		       struct stack_memory *stack);
