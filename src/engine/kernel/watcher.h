/* The kernel engine's side of --slow and --stuck. */
#pragma once

#include "engine/kernel/programs.h"

struct watcher;

/* The arguments must outlive it. */
struct watcher *watcher_new(struct programs *programs, struct target *target,
			    const struct span_set *spans, const struct watch_options *options,
			    struct error *err);
void watcher_free(struct watcher *watcher);

/* Readable when a slow call has come. */
int watcher_fd(const struct watcher *watcher);

/* Takes in slow calls, and appends those that are newly stuck. Returns when to call it next. */
int64_t watcher_serve(struct watcher *watcher, struct call_reports *stuck);

/* Appends the slowest calls of the interval that has just been read, slowest first. */
void watcher_take_slow(struct watcher *watcher, const struct snapshot *interval,
		       const struct snapshot *total, struct call_reports *slow);
