/* Reads a blocked thread's stack from outside, without a stop. It takes the right to ptrace. */
#pragma once

#include <sys/types.h>

#include "code/frame_rules.h"

enum { BLOCKED_STACK_BYTES = 64 * 1024 };

/* Returns how many bytes it has read, or -1. */
ssize_t read_stack_memory(pid_t tid, uint64_t address, char room[BLOCKED_STACK_BYTES]);
/* Returns 0, EAGAIN if the thread can run, or another errno. `stack` will point into `room`. */
int read_blocked_stack(pid_t tid, char room[BLOCKED_STACK_BYTES], struct unwind_state *state,
		       struct stack_memory *stack);
