/* Adds an instance to a running process: maps the runtime and the counts. For a helper. */
#pragma once

#include "process/remote/remote.h"

struct instances {
	struct remote *remote;
	/* How much of the counts the process is to map, if its limits allow; and at least. */
	size_t wanted_bytes;
	size_t least_bytes;
	bool follows_children;
	/* As the table of hooks `watches_memory`. */
	bool wants_loads;
	int64_t rseq_offset;

	unsigned instance;
	/* Where the runtime lies. */
	uint64_t image;
	size_t view_bytes;
	/* Of the counts, which are still empty. */
	int memory_fd;
	/* It failed because libc has yet to set the thread up. */
	bool is_too_early;
};

int add_instance(void *context, struct error *err);
/* So it is in a fork that was made while its parent got the instance. */
bool lacks_runtime(pid_t pid, uint64_t image);
/* Of the `struct process_identity` of the runtime that lies at `image`. */
uint64_t identity_address(uint64_t image);
