/*
 * Lets a thread make another system call in the place of its own, and come back as from its own.
 *
 * What it needs lies on its stack, and the code in a cave, where it stays for good. So the thread
 * needs nothing more of us, however long it waits there.
 */
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

#include "process/remote/registers.h"

enum trampoline_kind {
	/* It returns the sum of `result` and what the call does, or the error if `result` is 0. */
	TRAMPOLINE_ADDS,
	/* The call is a ppoll. It returns `result` if that times out, and else makes its own. */
	TRAMPOLINE_AWAITS,
};

/* With these a frame takes less of the stack than a signal's does. */
enum { MOST_PIECES = 128 };

struct trampoline_frame {
	/* For the trampoline's code. The rest is what the call's arguments may point to. */
	int64_t result;
	uint64_t arguments[6];
	uint64_t return_address;
	uint64_t stack_pointer;
	int64_t number;

	struct timespec time_out;
	union {
		struct msghdr message;
		struct {
			int fd;
			short events;
			short seen_events;
		} polled;
		struct ring_argument {
			uint64_t others[2];
			uint64_t time_out;
		} ring_argument;
	};
	struct iovec pieces[MOST_PIECES];
};

struct substitute {
	struct trampoline_frame frame;
	/* Where the frame will lie, and how much of it. */
	uint64_t address;
	size_t size;
};

#define ADDRESS_IN_FRAME(substitute, field) \
	((substitute)->address + offsetof(struct trampoline_frame, field))

/* `own` is the call that the registers are about to make again. One under way is taken up. */
bool substitute_begin(struct substitute *substitute, struct remote *remote, const registers *values,
		      const struct system_call *own, size_t piece_count);
/* Writes the frame, and changes the registers to make `call` from the trampoline. */
bool substitute_make(const struct substitute *substitute, struct remote *remote, pid_t tid,
		     registers *values, enum trampoline_kind kind, const struct system_call *call);
