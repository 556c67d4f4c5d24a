#include "process/follow.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/name_table.h"
#include "base/text.h"
#include "process/inspect.h"
#include "process/proc.h"
#include "process/service.h"
#include "process/target_files.h"

#define USUAL_LOOK_PERIOD_NS NS_PER_SECOND

/* With many processes or mappings, looks get rarer, to take no more than 1 part in this of a core.
 */
enum { LOOK_THRIFT = 200 };

enum match {
	MATCH_NONE,
	/* A script, or a process that renamed itself: its executable serves others too. */
	MATCH_COMM,
	/* Started through a symlink of that name. */
	MATCH_ALIAS,
	MATCH_FILE,
};

struct process *follow_find(const struct target *target, pid_t pid)
{
	return VEC_FIND(target->processes, pid, pid);
}

struct process *follow_add(struct target *target, pid_t pid)
{
	struct process *process = follow_find(target, pid);

	if (!process) {
		process = VEC_INSERT(target->processes, VEC_INDEX(target->processes, pid, pid));
		*process = (struct process){.pid = pid, .has_changed = true, .next_look_ns = NEVER};
	}
	return process;
}

static bool has_argument_named(pid_t pid, unsigned index, const char *name)
{
	char *argument CLEANUP(free) = proc_argument(pid, index);

	return argument && strcmp(path_basename(argument), name) == 0;
}

static enum match match_name(const char *name, pid_t pid, const struct proc_status *status)
{
	const size_t comm_length = sizeof(status->comm) - 1;
	char *path CLEANUP(free) = proc_executable_path(pid);

	if (!path && errno == ENOENT)
		return MATCH_NONE; /* a kernel thread or a zombie */
	if (path && strcmp(path_basename(path), name) == 0)
		return MATCH_FILE;
	if (strncmp(status->comm, name, comm_length) != 0)
		return MATCH_NONE;
	if (has_argument_named(pid, 0, name))
		return MATCH_ALIAS;
	/* A full-length comm may have been cut. The whole name of a script is its first argument.
	 */
	if (strlen(name) < comm_length || has_argument_named(pid, 1, name))
		return MATCH_COMM;
	return MATCH_NONE;
}

static enum match match_path(const struct target *target, pid_t pid)
{
	char *path CLEANUP(free) = proc_executable_path(pid);

	/* By name too: the file at that path may have been replaced since the process began. */
	if (target_runs_named_file(target, pid) ||
	    (path && strcmp(path, target->resolved_path) == 0 &&
	     proc_shares_namespace(pid, "ns/mnt")))
		return MATCH_FILE;
	return MATCH_NONE;
}

static enum match match_process(const struct target *target, pid_t pid,
				const struct proc_status *status)
{
	if (pid == getpid())
		return MATCH_NONE;
	if (target->options->kind == TARGET_NAME)
		return match_name(target->options->name, pid, status);
	return target->options->kind == TARGET_PATH ? match_path(target, pid) : MATCH_NONE;
}

static void look_at_mappings(struct target *target, struct process *process)
{
	int64_t began_ns = monotonic_ns();
	bool was_known = process->mappings_hash != 0;

	inspect_mappings(target, process);
	process->is_leaderless |= proc_live_thread(process->pid) != process->pid;
	process->has_changed = true;

	int64_t now_ns = monotonic_ns();
	int64_t thrifty_ns =
		was_known ? (now_ns - began_ns) * LOOK_THRIFT * (int64_t)target->processes.count
			  : 0;
	int64_t longest_ns = MIN(MAX(thrifty_ns, USUAL_LOOK_PERIOD_NS), 60 * USUAL_LOOK_PERIOD_NS);

	process->next_look_ns =
		now_ns + MIN(MAX((now_ns - process->started_ns) / 2, NS_PER_MS), longest_ns);
}

static int interest_of(const struct binary *executable)
{
	return !executable ? 0 : !executable->file ? 1 : executable->list.sites.count == 0 ? 2 : 3;
}

static void adopt_executable(struct target *target, struct process *process,
			     struct binary *executable, enum match match)
{
	struct binary **main_binary = &target->main_binary;
	bool names_the_target = process->is_match || target->selector;

	if (!executable)
		return;
	/* A hard link or a bind mount can run the file of -n NAME under another name. */
	if (match >= MATCH_ALIAS && target->options->kind == TARGET_NAME)
		target_await(target, executable, REACH_FOLLOWED);
	else if (match >= MATCH_ALIAS)
		executable->reach = REACH_EVERYONE;
	/* File-wide, so that a new worker counts from its first call. */
	else if (is_service(target->options))
		executable->reach = REACH_FOLLOWED;
	if (names_the_target && interest_of(executable) > interest_of(*main_binary)) {
		if (*main_binary)
			binary_release(*main_binary);
		*main_binary = binary_hold(executable);
	}
	process_add_binary(process, executable);
}

static void inspect(struct target *target, struct process *process, enum match match)
{
	process->is_match |= match != MATCH_NONE;
	process->mappings_hash = 0;
	process_drop_retired_files(process);
	adopt_executable(target, process, inspect_executable(target, process), match);
	look_at_mappings(target, process);
}

struct sighting {
	pid_t pid;
	struct proc_status status;
};

static void admit(struct target *target, const struct sighting *seen, enum match match)
{
	struct process *process = follow_add(target, seen->pid);

	process->started_ns = monotonic_ns() - seen->status.age_ns;
	inspect(target, process, match);
}

static void forget_the_dead(struct target *target)
{
	for (size_t i = target->processes.count; i-- > 0;) {
		pid_t pid = target->processes.items[i].pid;

		if (!proc_is_alive(pid))
			follow_exit(target, pid, 0);
	}
}

static void let_go(struct target *target, pid_t pid)
{
	struct process *process = follow_find(target, pid);

	if (process)
		process->has_left = true;
	follow_exit(target, pid, 0);
}

static void scan_service(struct target *target, bool looks_at_known)
{
	struct int_map members CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(struct int_entry) in_order CLEANUP_VEC = {0};

	service_list(target, &members);
	for (size_t i = target->processes.count; i-- > 0;) {
		pid_t pid = target->processes.items[i].pid;

		if (!int_map_get(&members, (uint64_t)pid) && !proc_has_ended(pid))
			let_go(target, pid);
	}
	INT_MAP_FOR (member, members)
		*VEC_ADD(in_order) = *member;
	VEC_SORT_BY(in_order, key);
	VEC_FOR (member, in_order) {
		struct sighting seen = {.pid = (pid_t)member->key};

		if ((looks_at_known || !follow_find(target, seen.pid)) &&
		    proc_read_status(seen.pid, &seen.status))
			admit(target, &seen, MATCH_NONE);
	}
}

static void scan_for_matches(struct target *target, bool looks_at_known)
{
	VEC(struct sighting) others CLEANUP_VEC = {0};
	pid_list pids CLEANUP_VEC = {0};

	if (target->options->kind == TARGET_PID)
		VEC_FOR (process, target->processes)
			*VEC_ADD(pids) = process->pid;
	else
		proc_list(&pids);
	VEC_FOR (pid, pids) {
		struct sighting seen = {.pid = *pid};
		const struct process *known = follow_find(target, *pid);

		if (*pid == getpid() || (known && !looks_at_known) ||
		    !proc_read_status(*pid, &seen.status))
			continue;

		enum match match = match_process(target, *pid, &seen.status);

		if (match != MATCH_NONE || known)
			admit(target, &seen, match);
		else if (target->options->covers_children)
			*VEC_ADD(others) = seen;
	}
	/* Ids wrap around, so a child may be listed before its parent. */
	for (size_t known = 0; known != target->processes.count;) {
		known = target->processes.count;
		VEC_FOR (seen, others)
			if (follow_find(target, seen->status.parent) &&
			    !follow_find(target, seen->pid))
				admit(target, seen, MATCH_NONE);
	}
}

static void scan(struct target *target, bool looks_at_known)
{
	if (is_service(target->options))
		scan_service(target, looks_at_known);
	else
		scan_for_matches(target, looks_at_known);
	forget_the_dead(target);
}

void follow_scan(struct target *target)
{
	scan(target, true);
}

void follow_scan_for_new_processes(struct target *target)
{
	scan(target, false);
}

void follow_fork(struct target *target, pid_t pid, pid_t parent_pid)
{
	struct process *child = follow_add(target, pid);
	const struct process *parent = follow_find(target, parent_pid);

	child->is_followed = true;
	if (!parent)
		return;
	child->is_match |= parent->is_match;
	child->is_unknown = parent->is_unknown;
	child->started_ns = parent->started_ns;
	child->next_look_ns = parent->next_look_ns;
	process_inherit_files(child, parent);
}

/* All that is left of it is what the kernel told. The path may mean another file to us. */
static void recall_executable(struct target *target, struct process *process,
			      const struct exec_report *event)
{
	struct binary *binary = binary_cache_find_inode(&target->cache, event->real_inode);
	int fd CLEANUP(close) = binary ? -1 : open_regular(event->path);
	struct error ignored;

	if (fd >= 0 && target_real_inode(target, fd) == event->real_inode)
		binary = target_read_file(target, TAKE_FD(fd), event->path, 0, &ignored);
	process->is_match = event->has_the_name;
	process->program_hash = name_hash(path_basename(event->path));
	adopt_executable(target, process, binary, MATCH_NONE);
	if (!binary && event->has_the_name)
		report_gap(target->messages, (struct gap_place){process->pid, event->path, NULL},
			   "process %d ended before %s could be read, so it was not timed",
			   process->pid, event->path);
}

bool follow_exec(struct target *target, pid_t pid, const struct exec_report *event)
{
	struct sighting seen = {.pid = pid};
	struct process *process = follow_find(target, pid);

	target_refresh_files(target);

	enum match match = proc_read_status(pid, &seen.status)
				   ? match_process(target, pid, &seen.status)
				   : MATCH_NONE;

	if (!process && match == MATCH_NONE &&
	    !(event && event->has_the_name && !proc_has_memory(pid)))
		return false;
	if (is_service(target->options) && service_leaves_out(target, pid)) {
		let_go(target, pid);
		return false;
	}
	process = follow_add(target, pid);
	process->is_followed |= event != NULL;
	process->is_match = process->is_leaderless = process->is_unknown = false;
	process->exec_count++;
	process->leader_changes += event && event->has_new_leader;
	process_forget_files(process);
	seen.status.age_ns = 0;
	admit(target, &seen, match);
	if (event && process->binaries.count == 0 && !proc_has_memory(pid))
		recall_executable(target, process, event);
	return true;
}

bool follow_join(struct target *target, pid_t pid, const struct join_report *event)
{
	struct sighting seen = {.pid = pid};
	bool is_there = proc_read_status(pid, &seen.status) && !proc_has_ended(pid);

	if (pid == 0) {
		cgroup_report_foreigners(&target->service.cgroup, target->messages);
		return false;
	}
	/* What we or our pipeline start is mostly gone by now. */
	if (is_there ? service_leaves_out(target, pid)
		     : !event->is_followed && !is_our_ancestor(&target->service.own, event->parent))
		return false;

	struct process *process = follow_add(target, pid);

	process->is_followed |= event->is_followed;
	if (is_there)
		admit(target, &seen, MATCH_NONE);
	if (process->binaries.count > 0 || !proc_has_ended(pid))
		return true;

	struct binary *binary = binary_cache_find_inode(&target->cache, event->real_inode);

	process->is_unknown = !binary || !event->is_followed;
	if (binary)
		process->program_hash = name_hash(path_basename(binary->path));
	adopt_executable(target, process, binary, MATCH_NONE);
	return true;
}

void follow_lost_thread(struct target *target, pid_t pid, pid_t tid)
{
	struct process *process = follow_find(target, pid);

	if (!process)
		return;
	process->is_leaderless = process->has_changed = true;
	process->lost_tid = tid;
}

void follow_exit(struct target *target, pid_t pid, int signal)
{
	struct process *process = follow_find(target, pid);

	if (!process)
		return;
	if (process->is_unknown)
		report_gap(
			target->messages, (struct gap_place){.pid = pid},
			"process %d joined the cgroup, and ended before it could be read, so any calls that it made may be missed",
			pid);
	process->signal = signal;
	*VEC_ADD(target->departed) = *process;
	VEC_REMOVE(target->processes, VEC_INDEX(target->processes, pid, pid));
}

void follow_forget_departed(struct target *target)
{
	VEC_FOR (process, target->departed)
		process_forget_files(process);
	VEC_FREE(target->departed);
}

static enum match match_again(const struct target *target, const struct process *process)
{
	struct proc_status status;

	return proc_read_status(process->pid, &status)
		       ? match_process(target, process->pid, &status)
		       : MATCH_NONE;
}

int64_t follow_look_again(struct target *target)
{
	int64_t now_ns = monotonic_ns();
	int64_t next_ns = now_ns + USUAL_LOOK_PERIOD_NS;

	target_refresh_files(target);
	VEC_FOR (process, target->processes) {
		if (process_drop_retired_files(process))
			inspect(target, process, match_again(target, process));
		else if (process->next_look_ns <= now_ns)
			look_at_mappings(target, process);
		next_ns = MIN(next_ns, process->next_look_ns);
	}
	return next_ns;
}

void follow_look_last(struct target *target)
{
	VEC_FOR (process, target->processes)
		if (process->next_look_ns != NEVER)
			inspect_mappings(target, process);
}
