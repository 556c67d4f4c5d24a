/* Process and thread ids as rust_perf's own PID namespace numbers them. */
#pragma once

#include "bpf/maps.bpf.h"

#include <bpf/bpf_core_read.h>

#include "bpf/kernel_types.h"

enum { MAX_PID_NAMESPACE_LEVELS = 33 };

/* 0 for a task outside the namespace. */
static __noinline uint32_t id_in_namespace(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	uint32_t deepest = BPF_CORE_READ(pid, level);
	char *numbers = (char *)pid + bpf_core_field_offset(struct pid, numbers);

	for (uint64_t level = 1; level < MAX_PID_NAMESPACE_LEVELS && level <= deepest; level++) {
		struct upid *number = (void *)(numbers + level * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(number, ns, ns.inum) == config.pid_namespace)
			return (uint32_t)BPF_CORE_READ(number, nr);
	}
	return 0;
}

SHARED uint32_t visible_pid(struct task_struct *task)
{
	return config.pid_namespace ? id_in_namespace(task->group_leader) : (uint32_t)task->tgid;
}

SHARED uint32_t visible_tid(struct task_struct *task)
{
	return config.pid_namespace ? id_in_namespace(task) : (uint32_t)task->pid;
}

SHARED uint64_t *followed_word(uint32_t pid)
{
	return &followed[pid % PID_LIMIT / 64];
}

SHARED bool is_followed(uint32_t pid)
{
	return LOAD_ONCE(*followed_word(pid)) >> pid % 64 & 1;
}

SHARED void follow(uint32_t pid)
{
	__sync_fetch_and_or(followed_word(pid), 1ULL << pid % 64);
}

/* False if it was not followed. */
SHARED bool unfollow(uint32_t pid)
{
	return is_followed(pid) &&
	       __sync_fetch_and_and(followed_word(pid), ~(1ULL << pid % 64)) >> pid % 64 & 1;
}
