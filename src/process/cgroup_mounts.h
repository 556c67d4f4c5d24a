/* Where the hierarchies of cgroups are mounted, and which directory a cgroup has there. */
#pragma once

#include "base/memory.h"

#define OWN_MOUNTS "/proc/self/mountinfo"

struct cgroup_mount {
	/* Of version 1: its controllers or its name, among other options. NULL for version 2. */
	char *options;
	/* The cgroup at the mount point. In a container that may not be the root. */
	char *root;
	char *directory;
};

typedef VEC(struct cgroup_mount) cgroup_mount_list;

void cgroup_mounts_read(const char *mountinfo_path, cgroup_mount_list *mounts);
void cgroup_mount_list_free(cgroup_mount_list *mounts);

/* In these, `controller` is such as "memory" or "name=systemd", and "" for version 2. */
bool cgroup_mount_has(const struct cgroup_mount *mount, const char *controller);
/* A new string of a process's cgroup, from the text of its "cgroup" file. NULL if it has none. */
char *cgroup_of_controller(const char *memberships, const char *controller);

/* The number that such a text gives the mount's hierarchy, or -1. */
int cgroup_mount_hierarchy(const struct cgroup_mount *mount, const char *memberships);
/* A new string, or NULL if the mount does not show that cgroup. It need not exist. */
char *cgroup_mount_directory(const struct cgroup_mount *mount, const char *cgroup);
