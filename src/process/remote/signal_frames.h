/*
 * Finds the places to which a thread will go back when its signal handlers return. Frames are known
 * by their shape, so some may be left over from handlers that have returned.
 */
#pragma once

#include "process/remote/remote.h"

struct signal_frame {
	/* The instruction that was interrupted, and where on the stack its address is kept. */
	uint64_t address;
	uint64_t kept_at;
	/* The register that holds a system call's result. */
	uint64_t result;
};

typedef VEC(struct signal_frame) signal_frames;

struct address_range {
	uint64_t start;
	uint64_t end;
};

typedef VEC(struct address_range) address_ranges;

/* These add to the list. This one looks at a thread's own stacks. */
void find_signal_frames(pid_t tid, uint64_t stack_pointer, signal_frames *frames);
void find_frames_in(const struct remote *remote, const address_ranges *ranges,
		    signal_frames *frames);
/* Reads it again. False if it is no frame any more. */
bool signal_frame_refresh(const struct remote *remote, struct signal_frame *frame);

/*
 * A handler may switch stacks, as a scheduler of green threads does, and so leave a frame anywhere.
 * This lists where: the process's own memory that is in use, or none if it has no handler. False if
 * there is too much to search, and some is left out.
 */
bool list_possible_stacks(const struct remote *remote, address_ranges *ranges);
