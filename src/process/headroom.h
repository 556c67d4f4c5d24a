/* How much more memory a process can be given before the kernel slows it down or kills it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct headroom {
	uint64_t bytes;
	/* The same for all processes that this limit binds. 0 if it is the machine's memory. */
	uint64_t cgroup_id;
};

/*
 * The least that any limit leaves: those of its cgroup and of the ancestors that we can see, in
 * version 1 or 2, and the machine's available memory. Cached files count as free.
 */
struct headroom proc_tightest_headroom(pid_t pid);

/* The same from the text of a "cgroup" file, and the path of a "mountinfo" file. */
struct headroom headroom_in_cgroups(const char *memberships, const char *mountinfo_path);
