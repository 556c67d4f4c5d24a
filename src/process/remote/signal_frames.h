/* Finds the places to which a thread will go back when its signal handlers return. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

struct signal_frame {
	/* The instruction that was interrupted, and where on the stack its address is kept. */
	uint64_t address;
	uint64_t kept_at;
	/* The register that holds a system call's result. */
	uint64_t result;
};

/* With room for all that matter, since it is used while threads are stopped. */
struct signal_frames {
	size_t count;
	struct signal_frame items[64];
};

/* They are known by their shape, so some may be left over from handlers that have returned. */
void find_signal_frames(pid_t tid, uint64_t stack_pointer, struct signal_frames *frames);
