/* The kernel engine as a source of tracked calls. */
#pragma once

#include "engine/call_tracker.h"
#include "engine/kernel/programs.h"

/* The arguments must outlive it. */
struct call_source *kernel_tracking_new(struct programs *programs, struct target *target,
					const struct span_set *spans,
					const struct tracking_options *options, struct error *err);
void kernel_tracking_free(struct call_source *source);
/* Readable when a slow call has come. */
int kernel_tracking_fd(const struct call_source *source);
