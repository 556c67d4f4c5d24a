/* How the kernel's programs know a cgroup, also once it was removed and made again. */
#pragma once

#include "core/portable.h"

enum { NAME_WORDS = 32 };

/* All zeros is no cgroup. */
struct cgroup_place {
	/* As /proc/PID/cgroup numbers them. */
	uint64_t hierarchy;
	/* The inode of its parent, or its own if the name is empty. */
	uint64_t anchor_id;
	/* Padded with zeros. */
	uint64_t name[NAME_WORDS];
};
