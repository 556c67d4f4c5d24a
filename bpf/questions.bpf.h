/* Programs that rust_perf runs to ask the kernel what no system call tells. */
#pragma once

#include "bpf/pids.bpf.h"

uint64_t asked_address;
uint64_t answer;

SEC("raw_tp")
int tell_time(void *unused)
{
	answer = bpf_ktime_get_ns();
	return 0;
}

/* Before Linux 6.13 those tracepoints spell out a cgroup's path each time, under a global lock. */
SEC("raw_tp")
int tell_if_memory_locks_are_cheap(void *unused)
{
	return bpf_core_field_exists(((struct trace_event_raw_mmap_lock *)0)->memcg_id);
}

/* Uprobes go by this. Under overlayfs it is that of the layer's file, which stat does not show. */
SHARED uint64_t real_inode_of(const struct vm_area_struct *mapping)
{
	return (uint64_t)BPF_CORE_READ(mapping, vm_file, f_inode);
}

SEC("iter/task_vma")
int tell_inode(struct bpf_iter__task_vma *step)
{
	const struct vm_area_struct *mapping = step->vma;

	if (mapping && mapping->vm_start <= asked_address && asked_address < mapping->vm_end)
		answer = real_inode_of(mapping);
	return 0;
}
