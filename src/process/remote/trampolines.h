/*
 * Lets a thread make another system call in the place of its own, and come back as from its own.
 *
 * What it needs lies on its stack, and the code in a cave, where it stays for good. So the thread
 * needs nothing more of us, however long it waits there.
 */
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

#include "process/remote/registers.h"

enum trampoline_kind {
	/* It returns the sum of `result` and what the call does, or the error if `result` is 0. */
	TRAMPOLINE_ADDS,
	/* The call is a ppoll. It returns `result` if that times out, and else makes its own. */
	TRAMPOLINE_AWAITS,
	/*
	 * The same, and then `next`, whose result is added. So that call has bytes to move at once,
	 * and a signal or an error ends it as it would have ended the program's own.
	 */
	TRAMPOLINE_AWAITS_AND_ADDS,
};

enum { RED_ZONE_BYTES = 128 };
/* With these a frame takes no more of the stack than a hit. */
enum { MOST_PIECES = 40 };

struct trampoline_frame {
	/* For the trampoline's code. The rest is what the call's arguments may point to. */
	int64_t result;
	uint64_t arguments[6];
	uint64_t return_address;
	uint64_t stack_pointer;
	int64_t number;
	struct system_call next;
	struct pollfd polled;
	/* Those that end the call without `next`. */
	uint64_t final_events;

	struct timespec time_out;
	union {
		struct msghdr message;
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
bool substitute_make(struct substitute *substitute, struct remote *remote, pid_t tid,
		     registers *values, enum trampoline_kind kind, const struct system_call *call);
/* The first argument of a call that a thread has just made from a trampoline. False if it has not.
 */
bool read_substitutes_argument(const struct remote *remote, const registers *values,
			       uint64_t *first);
/* Unlike remote_write, this fails on a stack's guard page. */
bool write_to_stack(pid_t tid, uint64_t address, const void *bytes, size_t size);
