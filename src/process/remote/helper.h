/*
 * Runs work in a helper process that shares our memory and descriptors, while we wait. A kill -9 or
 * Ctrl-Z of rust_perf does not reach it, so neither leaves a target's threads stopped, or with a
 * system call that was interrupted and not yet mended.
 */
#pragma once

#include "base/error.h"

typedef int helper_work(void *context, struct error *err);

/* The work must print nothing. It alone may use stops.h. Returns what that returns. */
int run_in_helper(helper_work *work, void *context, struct error *err);
