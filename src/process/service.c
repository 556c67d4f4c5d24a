#include "process/service.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "base/user.h"
#include "process/cgroup_search.h"
#include "process/follow.h"
#include "process/target_files.h"

#define SEARCH_PAUSE_NS (100 * NS_PER_MS)

/* Searches for a cgroup take at most one part in this of our time. */
enum { SEARCH_THRIFT = 200, MOST_GENERATIONS = 64 };

/* `*may_come` tells that a failure may pass. */
static int find_cgroup(struct target *target, bool *may_come, struct error *err)
{
	struct service *service = &target->service;
	struct invoking_user user = invoking_user(false);
	cgroup_mount_list mounts CLEANUP_IN_PLACE(cgroup_mount_list_free) = {0};
	struct cgroup_search search = {target->options->name, &mounts,
				       user.is_other ? user.uid : getuid(),
				       service->search_ns != 0};
	int64_t began_ns = monotonic_ns();
	struct found_cgroup found;
	char memberships[8192] = "";

	cgroup_mounts_read(OWN_MOUNTS, &mounts);

	int result = cgroup_search_run(&search, &found, err);

	service->search_ns =
		began_ns + MAX(SEARCH_PAUSE_NS, SEARCH_THRIFT * (monotonic_ns() - began_ns));
	*may_come = found.may_come;
	if (result != 0)
		return -1;
	read_small_file("/proc/self/cgroup", memberships, sizeof(memberships));
	free(TAKE_LEAVING(service->cgroup.directory, found.directory));
	service->cgroup.hierarchy = cgroup_mount_hierarchy(found.mount, memberships);
	service->cgroup.is_top = strcmp(found.directory, found.mount->directory) == 0;
	*may_come = true;
	if (cgroup_is_empty(found.directory))
		return fail_with(err,
				 "start the service first; in a container, share its PID namespace",
				 "no such process: none is seen in the cgroup %s", found.directory);
	explain(target->messages, "the cgroup is %s", found.directory);
	service->search_ns = NEVER;
	return 0;
}

static void search_again(struct target *target)
{
	if (monotonic_ns() >= target->service.search_ns)
		find_cgroup(target, &(bool){0}, &(struct error){0});
}

int service_open(struct target *target, struct error *err)
{
	bool may_come;

	own_processes_init(&target->service.own, target->options->output_path);
	if (target->options->kind != TARGET_CGROUP || find_cgroup(target, &may_come, err) == 0)
		return 0;
	if (!may_come || !target->options->is_patient)
		return -1;
	warn_user(target->messages, "%s; waiting for it", err->cause);
	return 0;
}

void service_free(struct service *service)
{
	cgroup_free(&service->cgroup);
	own_processes_free(&service->own);
	int_map_free(&service->strangers);
	VEC_FREE(service->readers);
}

struct cgroup_place service_locate_cgroup(struct target *target)
{
	search_again(target);
	return cgroup_locate(&target->service.cgroup);
}

static bool has(const struct int_map *set, pid_t pid)
{
	return int_map_get(set, (uint64_t)pid);
}

static void add(struct int_map *set, pid_t pid)
{
	*int_map_place(set, (uint64_t)pid) = true;
}

/* Our helpers map the counts too. */
static bool is_heir(const struct service *service, pid_t pid)
{
	return service->heirs.test && service->heirs.test(service->heirs.context, pid) &&
	       !runs_rust_perf(&service->own, pid);
}

struct newcomer {
	pid_t pid;
	pid_t parent;
};

/*
 * Of the processes that began since the last listing, adds the heirs, and for -p the descendants.
 * The others are strangers, and are not read again.
 */
static void add_newcomers(struct target *target, struct int_map *members)
{
	struct service *service = &target->service;
	struct int_map strangers CLEANUP_IN_PLACE(int_map_free) =
		TAKE_LEAVING(service->strangers, (struct int_map){0});
	VEC(struct newcomer) newcomers CLEANUP_VEC = {0};
	pid_list pids CLEANUP_VEC = {0};
	struct proc_status status;

	proc_list(&pids);
	VEC_FOR (pid, pids) {
		if (has(members, *pid) || follow_find(target, *pid))
			continue;
		if (has(&strangers, *pid))
			add(&service->strangers, *pid);
		else if (is_heir(service, *pid))
			add(members, *pid);
		else if (proc_read_thread_status(*pid, &status))
			*VEC_ADD(newcomers) = (struct newcomer){*pid, status.parent};
	}
	/* Ids wrap around, so a child may be listed before its parent, or without it. */
	for (size_t known = 0; target->options->kind == TARGET_PID && known != members->count;) {
		known = members->count;
		VEC_FOR (newcomer, newcomers)
			if (has(members, newcomer->parent))
				add(members, newcomer->pid);
	}
	VEC_FOR (newcomer, newcomers)
		if (!has(members, newcomer->pid) &&
		    (!newcomer->parent || has(&strangers, newcomer->parent) ||
		     pid_list_has(&pids, newcomer->parent)))
			add(&service->strangers, newcomer->pid);
}

static void add_listed(struct target *target, struct int_map *members)
{
	cgroup_list(&target->service.cgroup, target->messages);
	INT_MAP_FOR (member, target->service.cgroup.members)
		add(members, (pid_t)member->key);
}

static bool lacks_a_living_process(const struct target *target, const struct int_map *members)
{
	VEC_FOR (process, target->processes)
		if (!has(members, process->pid) && !proc_has_ended(process->pid))
			return true;
	return false;
}

static void list_cgroup(struct target *target, struct int_map *members)
{
	struct service *service = &target->service;
	struct int_map inside CLEANUP_IN_PLACE(int_map_free) = {0};

	search_again(target);
	if (service->heirs.test)
		cgroup_watch_moves(&service->cgroup);
	/* The first time there are no heirs, so all become strangers without a test. */
	if (service->heirs.test || service->strangers.count == 0)
		add_newcomers(target, members);
	add_listed(target, &inside);
	/* A listing can miss one that moves within the cgroup. */
	if (lacks_a_living_process(target, &inside))
		add_listed(target, &inside);
	VEC_FOR (process, target->processes)
		if (!has(&inside, process->pid) && is_heir(service, process->pid))
			add(members, process->pid);
	INT_MAP_FOR (heir, *members)
		if (!has(&inside, (pid_t)heir->key) && !proc_has_ended((pid_t)heir->key) &&
		    !TAKE_LEAVING(service->has_warned_of_leaver, true))
			warn_user(
				target->messages,
				"process %d has left %s, but it and its children are still counted; only the kernel engine lets go of them",
				(pid_t)heir->key, service->cgroup.directory);
	INT_MAP_FOR (member, inside)
		add(members, (pid_t)member->key);
}

bool service_leaves_out(struct target *target, pid_t pid)
{
	struct service *service = &target->service;

	if (pid_list_has(&target->options->pids, pid))
		return false;
	if (runs_rust_perf(&service->own, pid))
		return true;
	if (!is_downstream(&service->own, pid) || is_heir(service, pid))
		return false;
	if (!target->is_being_timed && !target->options->is_only_sampled &&
	    !pid_list_has(&service->readers, pid))
		*VEC_ADD(service->readers) = pid;
	return true;
}

/* A new process may have yet to reach its program, and its pipes. */
static bool is_settled(const struct target *target, pid_t pid)
{
	const struct process *process = follow_find(target, pid);

	return process && monotonic_ns() - process->started_ns >= STARTING_TIME_NS;
}

void service_list(struct target *target, struct int_map *members)
{
	struct int_map all CLEANUP_IN_PLACE(int_map_free) = {0};

	if (target->options->kind == TARGET_CGROUP) {
		list_cgroup(target, &all);
	} else {
		VEC_FOR (process, target->processes)
			add(&all, process->pid);
		add_newcomers(target, &all);
	}
	for (bool has_new_pipes = target->service.own.pipes.count > 0;
	     TAKE_LEAVING(has_new_pipes, false);)
		INT_MAP_FOR (member, all)
			has_new_pipes |= !is_settled(target, (pid_t)member->key) &&
					 own_processes_follow_pipes(&target->service.own,
								    (pid_t)member->key);
	INT_MAP_FOR (member, all)
		if (is_settled(target, (pid_t)member->key) ||
		    !service_leaves_out(target, (pid_t)member->key))
			add(members, (pid_t)member->key);
}

/*
 * By the first ancestor that was seen before. That may only have adopted the line, if it is an
 * init, or the subreaper of another session.
 */
static bool may_descend_from_target(const struct target *target, pid_t pid)
{
	for (int i = 0; i < MOST_GENERATIONS && !has(&target->service.strangers, pid); i++) {
		struct proc_status status;

		if (follow_find(target, pid) || !proc_read_thread_status(pid, &status))
			return true;
		if (has(&target->service.strangers, status.parent))
			return proc_own_id(status.parent) == 1 ||
			       getsid(status.parent) != getsid(pid);
		pid = status.parent;
	}
	return !has(&target->service.strangers, pid);
}

bool service_may_hold(struct target *target, pid_t pid)
{
	if (follow_find(target, pid))
		return true;
	if (target->options->kind == TARGET_PID)
		return may_descend_from_target(target, pid) && !service_leaves_out(target, pid);
	cgroup_list(&target->service.cgroup, target->messages);
	return has(&target->service.cgroup.members, pid) ? !service_leaves_out(target, pid)
							 : proc_has_ended(pid);
}

void service_keep_program(struct target *target, struct binary *executable)
{
	if (!is_service(target->options) || executable->is_awaited)
		return;
	target_await(target, executable, REACH_FOLLOWED);
	VEC_FOR (pid, target->service.readers) {
		if (proc_runs_file(*pid, &executable->status))
			report_gap(
				target->messages, (struct gap_place){*pid, executable->path, NULL},
				"process %d is not timed, since it reads the output of rust_perf; send that to a file",
				*pid);
	}
}
