/* Whether anything may still run some code to which nothing leads any more. For a helper. */
#pragma once

#include "process/remote/signal_frames.h"

/*
 * Waits until each thread has been seen outside the ranges, with no signal handler that returns
 * into them. It stops only threads that never wait: one at a time, or all at once if the process
 * makes children. False if that takes too long.
 */
bool threads_have_left(struct remote *remote, const address_ranges *ranges);

enum presence {
	NOBODY_IS_INSIDE,
	/* There was too much memory to search it all. */
	NOBODY_WAS_FOUND,
	CONTEXT_IS_INSIDE,
	THREAD_IS_INSIDE,
};

/* The same, and it looks once for contexts that a handler has switched away from. */
enum presence find_who_is_inside(struct remote *remote, const address_ranges *ranges);
