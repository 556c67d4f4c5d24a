/* From what --cgroup says to a directory. A systemd unit is found by its cgroup's name. */
#pragma once

#include "base/error.h"
#include "process/cgroup_mounts.h"

struct cgroup_search {
	/* A directory, a path or a line as in /proc/PID/cgroup, or a unit. */
	const char *name;
	const cgroup_mount_list *mounts;
	/* Whose units come before other users'. */
	unsigned uid;
	/* Anybody may name a cgroup like a unit that is down, so a wait for one takes only the
	 * system's and that user's. */
	bool is_waiting;
};

struct found_cgroup {
	/* NULL if there is none. */
	char *directory;
	const struct cgroup_mount *mount;
	/* For a failure: there may be such a cgroup later. */
	bool may_come;
};

/* Of a cgroup that several hierarchies have, it takes one with processes. */
int cgroup_search_run(const struct cgroup_search *search, struct found_cgroup *found,
		      struct error *err);
