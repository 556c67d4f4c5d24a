// SPDX-License-Identifier: GPL-2.0-only OR MIT OR Apache-2.0
/* The kernel engine's programs: one for every probe site, and those that follow processes and
 * threads. */

#include "bpf/cgroups.bpf.h"
#include "bpf/copies.bpf.h"
#include "bpf/futures.bpf.h"
#include "bpf/questions.bpf.h"

#include <bpf/bpf_tracing.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SHARED bool hit_counts(struct hit *hit, uint64_t cookie)
{
	uint32_t pid = config.pid_namespace ? hit_pid(hit) : hit->pid;

	if ((cookie & COOKIE_DEPUTY) && bpf_get_current_task_btf()->group_leader->mm)
		return false;
	return pid != 0 && (!(cookie & COOKIE_FOLLOWED_ONLY) || is_followed(pid));
}

/* Those of functions that are only watched, which are in no span's counts. */
uint64_t tail_callee_hits;

SEC("uprobe.s")
int on_site(void *registers)
{
	uint64_t cookie = bpf_get_attach_cookie(registers);
	uint32_t index = (uint32_t)cookie;
	const struct site_spec *site = bpf_map_lookup_elem(&site_specs, &index);
	struct hit hit = current_hit(registers);

	if (!site || !LOAD_ONCE(is_live) || !hit_counts(&hit, cookie))
		return 0;
	hit.site = index;
	if (config.has_functions && site->span == NO_SPAN && site->step.exit != EXIT_IN_CALLER)
		__sync_fetch_and_add(&tail_callee_hits, 1);
	if (config.has_functions && site->values.keeps_result_address)
		note_result_address_at(index);
	if (config.has_functions && site->pairing == PAIR_BY_STACK)
		on_function_site(&hit, site);
	else if (!config.has_probes || site->role == NO_ROLE)
		return 0;
	else if (config.has_futures && site->sort != SORT_PLAIN)
		on_future_site(&hit, site);
	else if (site->role == ROLE_END)
		on_end(&hit, site, site->pairing, hit_now(&hit));
	else if (site->role == ROLE_START)
		on_start(&hit, site, site->pairing);
	else
		on_instant(&hit, site);
	return 0;
}

__noinline int abandon_span_stack(uint32_t tid, uint32_t span)
{
	struct hit hit = {.tid = tid};
	struct span_stack *span_stack = hit_span_stack(&hit, span, false);

	if (!span_stack)
		return 0;
	span_stack_abandon(&hit, span_stack, deep_frames_of(&hit, span, false));
	bpf_map_delete_elem(&nested_span_stacks, &(struct span_stack_key){tid, span});
	release_span_stack(tid, span);
	return 0;
}

__noinline int abandon_keys(uint32_t pid, uint32_t bucket_index)
{
	struct hit hit = {.pid = pid};
	struct key_bucket *bucket = hit_key_bucket(&hit, bucket_index);

	if (bucket)
		key_bucket_abandon(&hit, bucket, pid);
	return 0;
}

static long abandon_next_span_stack(uint32_t span, const uint32_t *tid)
{
	abandon_span_stack(*tid, span);
	return 0;
}

static long abandon_next_keys(uint32_t bucket_index, const uint32_t *pid)
{
	abandon_keys(*pid, bucket_index);
	return 0;
}

SHARED void abandon_thread(uint32_t tid)
{
	if (!LOAD_ONCE(is_live) || !release_span_stack(tid, THREAD_HAS_SPAN_STACKS))
		return;
	bpf_loop(span_count, abandon_next_span_stack, &tid, 0);
	if (config.hit.is_recording) {
		struct span_event event = {.role = THREAD_ENDED, .thread = tid};

		bpf_ringbuf_output(&span_events, &event, sizeof(event), BPF_RB_NO_WAKEUP);
	}
}

SHARED void abandon_process(uint32_t pid)
{
	if (LOAD_ONCE(is_live) && release_span_stack(pid, PROCESS_HAS_KEYS))
		bpf_loop(KEY_BUCKETS, abandon_next_keys, &pid, 0);
}

SHARED void report(enum process_change change, uint32_t pid, uint32_t detail)
{
	struct process_event event = {change, pid, {detail}};

	if (bpf_ringbuf_output(&process_events, &event, sizeof(event), 0) != 0)
		__sync_fetch_and_add(&lost_process_events, 1);
}

/* If it is not to be followed yet, rust_perf decides. */
static __noinline void report_join(struct task_struct *task, uint32_t parent_pid, bool follows)
{
	uint32_t pid = visible_pid(task);
	struct join_event join = {{PROCESS_JOINED_CGROUP, pid, {parent_pid}},
				  follows,
				  (uint64_t)BPF_CORE_READ(task, mm, exe_file, f_inode)};

	if (follows && pid)
		follow(pid);
	if (bpf_ringbuf_output(&process_events, &join, sizeof(join), 0) != 0)
		__sync_fetch_and_add(&lost_process_events, 1);
}

SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_cgroup_move, struct cgroup *destination, const char *path, struct task_struct *task)
{
	if (task->pid != task->tgid)
		return 0;

	uint32_t pid = visible_pid(task);

	if (!is_in_the_cgroup(task)) {
		if (unfollow(pid))
			report(PROCESS_LEFT_CGROUP, pid, 0);
	} else if (!is_followed(pid)) {
		report_join(task, 0, true);
	}
	return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
	if (!config.follows_children || child->pid != child->tgid)
		return 0;

	uint32_t parent_pid = visible_pid(parent);
	uint32_t pid = visible_pid(child);

	/* clone3 can start a child in another cgroup than its parent's. */
	if (config.follows_cgroup && !is_in_the_cgroup(child))
		return 0;
	if (is_followed(parent_pid)) {
		follow(pid);
		report(PROCESS_FORKED, pid, parent_pid);
	} else if (config.follows_cgroup) {
		report_join(child, parent_pid, !is_in_the_cgroup(parent));
	}
	return 0;
}

/* By the name that it was started with, or that of its file. rust_perf has the last word. */
static __noinline bool has_the_name(struct task_struct *task)
{
	uint64_t words[NAME_WORDS] = {0};

	bpf_get_current_comm(words, COMM_BYTES);
	if (are_same_names(words, config.name))
		return true;
	words[0] = words[1] = 0;
	bpf_probe_read_kernel_str(words, sizeof(words),
				  BPF_CORE_READ(task, mm, exe_file, f_path.dentry, d_name.name));
	return are_same_names(words, config.name);
}

static long keep_inode(struct task_struct *task, struct vm_area_struct *mapping, uint64_t *inode)
{
	*inode = real_inode_of(mapping);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task, int tid_before_exec, struct linux_binprm *program)
{
	uint32_t pid = visible_pid(task);
	uint64_t inode = 0;

	abandon_thread((uint32_t)tid_before_exec);
	abandon_process((uint32_t)task->tgid);
	if (pid == 0)
		return 0;

	bool is_named = config.name[0] && has_the_name(task);

	if (is_named)
		follow(pid);
	if (!is_followed(pid)) {
		if (config.reports_every_exec)
			report(PROCESS_EXECED, pid, 0);
		else if (config.follows_cgroup && is_in_the_cgroup(task))
			report_join(task, 0, false);
		return 0;
	}
	bpf_find_vma(task, BPF_CORE_READ(task, mm, start_code), keep_inode, &inode, 0);

	struct exec_event *sent = bpf_ringbuf_reserve(&process_events, sizeof(*sent), 0);

	if (!sent) {
		__sync_fetch_and_add(&lost_process_events, 1);
		return 0;
	}
	sent->event = (struct process_event){PROCESS_EXECED, pid, {0}};
	sent->has_the_name = is_named;
	sent->has_new_leader = tid_before_exec != task->pid;
	sent->real_inode = inode;
	bpf_probe_read_kernel_str(sent->path, sizeof(sent->path), program->filename);
	bpf_ringbuf_submit(sent, 0);
	return 0;
}

/* The others only go down with their process, or make way for an exec. */
SHARED bool leaves_alone(const struct task_struct *task)
{
	return !(task->signal->flags & SIGNAL_GROUP_EXIT) && !task->signal->group_exec_task;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_task_exit, struct task_struct *task)
{
	uint32_t pid = visible_pid(task);

	abandon_thread((uint32_t)task->pid);
	if (task->signal->live.counter != 0) {
		if (is_followed(pid) && (task->pid == task->tgid || !task->group_leader->mm) &&
		    leaves_alone(task))
			report(PROCESS_LOST_THREAD, pid, visible_tid(task));
		return 0;
	}
	abandon_process((uint32_t)task->tgid);
	if (unfollow(pid))
		report(PROCESS_EXITED, pid, task->signal->group_exit_code & 0x7f);
	return 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool is_preempted, struct task_struct *leaving, struct task_struct *coming)
{
	account_for_switch(leaving, coming);
	return 0;
}
