/*
 * Steps a child through the dynamic linker with ptrace, and lets go of it before its own code runs.
 * If we die meanwhile, the kernel lets go for us.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct start_up_hold {
	/* Called, with the child stopped, each time an object's relocated data turns read-only. */
	bool (*is_done)(void *context);
	void *context;
};

/* For a child that has not yet called exec. False if it cannot be traced. */
bool hold_begin(pid_t pid);
/* Leaves the status of a child that ends meanwhile for the caller to collect. */
void hold_until_done(pid_t pid, const struct start_up_hold *hold);
