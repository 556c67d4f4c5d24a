/* The processes of one cgroup and of those below it. It may be removed, and made again. */
#pragma once

#include "base/int_map.h"
#include "base/messages.h"
#include "core/cgroup_place.h"
#include "process/proc.h"

struct cgroup {
	/* NULL while it has not been found. */
	char *directory;
	int hierarchy;
	/* It is at the mount point, so its parent cannot be seen. */
	bool is_top;
	/* By pid: a hash of the directory that had the process at the last listing. */
	struct int_map members;
	/* From inotify, or -1: it hears when a process is moved into one of the directories. */
	int moves_fd;
	/* The last listing found a process that must have been moved. */
	bool had_arrival;
};

/* Appends that directory, and all below it. Returns false if some cannot be read. */
bool cgroup_list_tree(const char *directory, string_list *directories);
bool cgroup_is_empty(const char *directory);

/* Brings `members` up to date. The processes that it cannot see are a gap. */
void cgroup_list(struct cgroup *cgroup, struct messages *messages);
/* From now on, a process that comes and goes between two listings is a gap too. */
void cgroup_watch_moves(struct cgroup *cgroup);
void cgroup_report_foreigners(const struct cgroup *cgroup, struct messages *messages);
struct cgroup_place cgroup_locate(const struct cgroup *cgroup);
void cgroup_free(struct cgroup *cgroup);
