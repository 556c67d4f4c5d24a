/* Takes a seat in a running process: maps the runtime and the counts. For a helper. */
#pragma once

#include "process/remote/remote.h"

struct seating {
	struct remote *remote;
	size_t view_bytes;
	bool follows_children;

	unsigned seat;
	/* Of the counts, which are still empty. */
	int memory_fd;
	/* It failed because libc has yet to set the thread up. */
	bool is_too_early;
};

int take_seat(void *context, struct error *err);
