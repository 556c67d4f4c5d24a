/* Keeps all threads of a process from running its code for a moment. For a helper. */
#pragma once

#include "process/remote/signal_frames.h"
#include "process/remote/stops.h"

struct pause {
	struct remote *remote;
	/* Those that are stopped. The others are inside a system call, and stop as they leave it.
	 */
	VEC(struct stopped_thread *) threads;
	/* If they were asked for: of all threads, and of the contexts that handlers have suspended.
	 */
	signal_frames frames;
};

struct pause_request {
	struct remote *remote;
	/* It runs during the pause, so it must be quick. */
	int (*work)(struct pause *pause, void *context, struct error *err);
	void *context;
	bool wants_frames;
};

/* Returns what the work does. It waits up to a second for a moment at which that harms no thread.
 */
int run_in_pause(struct pause_request request, struct error *err);
