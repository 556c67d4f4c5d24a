/*
 * Runs work in a helper process that shares our memory and descriptors, while we wait. A kill -9 or
 * Ctrl-Z of rust_perf does not reach it, so neither leaves a target's threads stopped, or with a
 * system call that was interrupted and not yet mended.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef int helper_work(void *context, struct error *err);

/* The work must print nothing. It alone may use stops.h. Returns what that returns. */
int run_in_helper(helper_work *work, void *context, struct error *err);

/* When to give up a wait for the target: after a second, and sooner once Ctrl-C was pressed. */
int64_t helper_deadline_ns(int64_t since_ns);
/* The same for a safe moment. On a busy machine a second may hold few looks. */
bool has_waited_enough(int64_t since_ns, size_t looks);
