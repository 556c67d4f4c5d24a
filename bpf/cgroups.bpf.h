/* Whether a task is in the cgroup of --cgroup, or below it, in version 1 or 2. */
#pragma once

#include "bpf/pids.bpf.h"

enum { MAX_HIERARCHIES = 32, MAX_CGROUP_DEPTH = 1 << 16 };

struct cgroup_place cgroup_place;

/* A task has a list of its cgroups, one for each hierarchy, which never changes. */
static __noinline struct cgroup *cgroup_of(struct task_struct *task)
{
	struct css_set *set = BPF_CORE_READ(task, cgroups);
	char *head = (char *)set + bpf_core_field_offset(struct css_set, cgrp_links);
	struct list_head *entry = BPF_CORE_READ(set, cgrp_links.next);

	for (int i = 0; i < MAX_HIERARCHIES && (char *)entry != head; i++) {
		struct cgrp_cset_link *link =
			(void *)((char *)entry -
				 bpf_core_field_offset(struct cgrp_cset_link, cgrp_link));
		struct cgroup *cgroup = BPF_CORE_READ(link, cgrp);

		if ((uint64_t)BPF_CORE_READ(cgroup, root, hierarchy_id) == cgroup_place.hierarchy)
			return cgroup;
		entry = BPF_CORE_READ(entry, next);
	}
	return NULL;
}

struct cgroup_climb {
	/* NULL once it is past the root. */
	struct cgroup *cgroup;
	struct cgroup *child;
};

static long climb_to_anchor(uint32_t step, struct cgroup_climb *climb)
{
	struct cgroup *cgroup = climb->cgroup;

	if (!cgroup || BPF_CORE_READ(cgroup, kn, id) == cgroup_place.anchor_id)
		return 1;
	climb->child = cgroup;
	climb->cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	return 0;
}

SHARED bool are_same_names(const uint64_t *words, const volatile uint64_t *wanted)
{
	uint64_t difference = 0;

	for (int i = 0; i < NAME_WORDS; i++)
		difference |= words[i] ^ wanted[i];
	return difference == 0;
}

static __noinline bool has_the_cgroups_name(struct cgroup *cgroup)
{
	uint64_t words[NAME_WORDS] = {0};

	bpf_probe_read_kernel_str(words, sizeof(words), BPF_CORE_READ(cgroup, kn, name));
	return are_same_names(words, cgroup_place.name);
}

/* It goes by the name, so a unit that is restarted in a new cgroup counts from its first call. */
static __noinline bool is_in_the_cgroup(struct task_struct *task)
{
	struct cgroup_climb climb = {.cgroup = cgroup_of(task)};

	bpf_loop(MAX_CGROUP_DEPTH, climb_to_anchor, &climb, 0);
	return climb.cgroup && (!cgroup_place.name[0] || has_the_cgroups_name(climb.child));
}
