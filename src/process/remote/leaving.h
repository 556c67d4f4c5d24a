/* Whether anything may still run some code to which nothing leads any more. For a helper. */
#pragma once

#include "process/remote/signal_frames.h"

/*
 * Waits until each thread has been seen outside the ranges, with no signal handler that returns
 * into them. It stops only threads that never wait: one at a time, or all at once if the process
 * makes children. False if that takes too long.
 */
bool threads_have_left(struct remote *remote, const address_ranges *ranges);

enum suspension { NONE_IS_SUSPENDED, NONE_WAS_FOUND, ONE_IS_SUSPENDED };

/* The same for contexts that a handler has switched away from. It does not wait. */
enum suspension find_suspended_context(const struct remote *remote, const address_ranges *ranges);
