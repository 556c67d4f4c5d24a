#include "engine/injected/injector.h"

#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "engine/injected/file_watch.h"
#include "engine/injected/instances.h"
#include "engine/injected/loaded_files.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/support.h"
#include "process/follow.h"
#include "process/inspect.h"
#include "process/proc.h"
#include "process/service.h"

#define SCAN_PERIOD_NS (100 * NS_PER_MS)

/* Scans take at most one part in this of our time. */
enum { SCAN_THRIFT = 200, MOST_ROUNDS_OF_STRAYS = 4 };

struct injector {
	struct target *target;
	struct fork_groups *fork_groups;
	struct patching *patching;
	int epoll_fd;
	/* Sorted by pid. */
	VEC(struct tracee *) tracees;
	uint32_t version_seen;
	int64_t scan_ns;
	int64_t look_ns;
	int64_t started_ns;
	/* The first is for programs. A launched command has none. */
	VEC(struct file_watch) watches;
	bool has_left;
};

static void wake_for(const struct injector *injector, int fd)
{
	epoll_ctl(injector->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

static size_t index_of(const struct injector *injector, pid_t pid)
{
	return VEC_LOWER_BOUND(tracee, injector->tracees, (*tracee)->pid < pid);
}

static struct tracee *find_tracee(const struct injector *injector, pid_t pid)
{
	size_t at = index_of(injector, pid);

	return at < injector->tracees.count && injector->tracees.items[at]->pid == pid
		       ? injector->tracees.items[at]
		       : NULL;
}

static struct tracee *add_tracee(struct injector *injector, pid_t pid)
{
	struct tracee *tracee = tracee_new(pid);

	wake_for(injector, tracee->pidfd);
	return *VEC_INSERT(injector->tracees, index_of(injector, pid)) = tracee;
}

/* For a child of vfork, what we have open is its parent's memory, which outlasts the exec. */
static bool has_begun_anew(const struct injector *injector, const struct tracee *tracee,
			   const struct process *process)
{
	if (tracee->remote.memory_fd < 0 || !remote_is_current(&tracee->remote))
		return tracee->remote.memory_fd >= 0;
	if (!tracee->fork_group || tracee->was_entered || !process->has_changed)
		return false;
	return fork_group_of(injector->fork_groups, tracee->pid) != tracee->fork_group;
}

/*
 * One that has begun another program starts afresh. One that is ending stays for as long as it is
 * listed, or it would be taken for new. Returns whether a fork group is left empty.
 */
static bool drop_departed(struct injector *injector)
{
	bool has_emptied = false;

	for (size_t i = injector->tracees.count; i-- > 0;) {
		struct tracee *tracee = injector->tracees.items[i];
		const struct process *process = follow_find(injector->target, tracee->pid);
		bool is_followed = process;

		if (is_followed &&
		    (!has_begun_anew(injector, tracee, process) || proc_has_ended(tracee->pid)))
			continue;
		if (tracee->fork_group)
			reap_earlier_program(tracee->fork_group->memory, tracee->pid);
		if (is_followed && proc_has_memory(tracee->pid))
			follow_exec(injector->target, tracee->pid, NULL);
		if (tracee->fork_group && !is_followed && has_fixed_pids(injector->target->options))
			tracee->fork_group->is_kept = true;
		has_emptied |= tracee->fork_group && tracee->fork_group->tracee_count == 1;
		tracee_free(tracee);
		VEC_REMOVE(injector->tracees, i);
	}
	return has_emptied;
}

/* A launched program has the agent, is about to be held, or was reported as it began. */
static bool is_entered_otherwise(const struct injector *injector, pid_t pid)
{
	const struct agent_search *agents = injector->patching->agents;
	enum way_in way = agents ? way_into_program(proc_live_path(pid, "exe").text) : WAY_INJECTED;

	return agents && (way == NO_WAY_IN || proc_read_restraints(pid).debugger == getpid() ||
			  (way == WAY_PRELOADED && agent_search_may_find(agents, pid)));
}

/* Not those of its shells and tools, which the whole machine runs. */
static void watch_program_of_service(struct injector *injector, const struct process *process)
{
	if (!has_own_hooks(process, &injector->fork_groups->spans->hooks))
		return;
	VEC_FOR (binary, process->binaries) {
		if ((*binary)->file && elf_is_executable((*binary)->file)) {
			service_keep_program(injector->target, *binary);
			file_watch_add_program(injector->watches.items, *binary);
		}
	}
}

/* Returns how many processes it found that may have been missed until now. */
static size_t update_all(struct injector *injector)
{
	struct target *target = injector->target;
	struct span_set *spans = injector->fork_groups->spans;
	size_t found = 0;

	fork_groups_update_spans(injector->fork_groups, target);

	bool is_for_all =
		TAKE_LEAVING(injector->version_seen, spans->hooks.version) != spans->hooks.version;

	is_for_all |= TAKE_LEAVING(injector->patching->is_waiting, false);
	VEC_FOR (process, target->processes) {
		struct tracee *tracee = find_tracee(injector, process->pid);

		process->has_changed |= tracee && check_patch_marks(tracee, target->messages);
		/* A library without sites may need guards. */
		process->has_changed |= tracee && tracee->fork_group && !tracee->is_refused &&
					tracee->guarded_mappings != process->mappings_hash;
		if (!TAKE_LEAVING(process->has_changed, false) && !is_for_all && tracee)
			continue;

		bool is_new = !tracee &&
			      !tracee_find_fork_group(tracee = add_tracee(injector, process->pid),
						      injector->fork_groups);

		if (tracee->fork_group || !is_entered_otherwise(injector, process->pid))
			tracee_update(tracee, process, injector->patching);
		if (is_service(target->options))
			watch_program_of_service(injector, process);
		found += is_new && (tracee->fork_group || !proc_has_ended(process->pid));
	}
	VEC_FOR (binary, target->cache)
		if ((*binary)->reach != REACH_EACH_PROCESS && !target->launch &&
		    (!is_service(target->options) ||
		     file_has_own_hooks(hook_table_find(&spans->hooks, *binary))))
			file_watch_add_program(injector->watches.items, *binary);
	return found;
}

/* Returns whether a watch still waits for a scan to find something. */
static bool settle_watches(struct injector *injector, size_t found, int64_t scan_ns)
{
	size_t patched = TAKE_LEAVING(injector->patching->newly_patched_files, 0);
	bool is_waiting = false;

	VEC_FOR (watch, injector->watches) {
		file_watch_settle(watch,
				  watch->library || is_service(injector->target->options) ? patched
											  : found,
				  scan_ns, injector->target);
		is_waiting |= watch->unseen > 0;
	}
	return is_waiting;
}

static void scan(struct injector *injector)
{
	int64_t start_ns = monotonic_ns();

	follow_scan_for_new_processes(injector->target);
	VEC_FOR (watch, injector->watches)
		if (watch->library && watch->unseen)
			follow_look_last(injector->target);

	int64_t scanned_ns = monotonic_ns();

	/* The last of a fork group may have forked since the listing, as a daemon does. */
	while (drop_departed(injector))
		follow_scan_for_new_processes(injector->target);

	size_t found = update_all(injector);

	follow_forget_departed(injector->target);
	fork_groups_keep_up(injector->fork_groups);
	injector->scan_ns =
		scanned_ns +
		(settle_watches(injector, found, start_ns) || injector->patching->is_waiting
			 ? RESCAN_PAUSE_NS
			 : MAX(SCAN_PERIOD_NS, SCAN_THRIFT * (scanned_ns - start_ns)));
}

struct thread_list {
	struct injector *injector;
	const struct fork_group *fork_group;
	/* The threads of this process, by the ids that they know. */
	pid_t counted_pid;
	struct int_map threads;
};

static const struct tracee *tracee_of_fork_group(const struct thread_list *thread_list, pid_t pid)
{
	const struct tracee *tracee = find_tracee(thread_list->injector, pid);

	return tracee && tracee->fork_group == thread_list->fork_group ? tracee : NULL;
}

static bool has_process_ended(void *context, pid_t pid)
{
	const struct tracee *tracee = tracee_of_fork_group(context, pid);

	return !((uint32_t)pid & UNCONFIRMED_PID) &&
	       (!tracee || !remote_is_current(&tracee->remote));
}

static void count_threads(struct thread_list *thread_list, const struct tracee *tracee)
{
	pid_list tids = {0};

	int_map_free(&thread_list->threads);
	thread_list->counted_pid = tracee->pid;
	proc_list_threads(tracee->pid, &tids);
	VEC_FOR (tid, tids)
		if (*tid != tracee->pid || !proc_thread_has_left(*tid))
			*int_map_place(&thread_list->threads,
				       (uint64_t)(tracee->own_pid == tracee->pid
							  ? *tid
							  : proc_own_id(*tid))) = (uint64_t)*tid;
	VEC_FREE(tids);
}

/* A listing can pass over a thread while others end, so it takes two to miss one. */
static bool has_thread_ended(void *context, pid_t pid, pid_t tid)
{
	struct thread_list *thread_list = context;
	const struct tracee *tracee = tracee_of_fork_group(thread_list, pid);

	if (!tracee || tid == tracee->doubtful_tid || tid < tracee->lowest_true_tid)
		return false;
	if (tracee->own_pid == tracee->pid)
		return proc_thread_has_left(tid);
	for (int looks = 0; looks < 2 && (thread_list->counted_pid != tracee->pid ||
					  !int_map_get(&thread_list->threads, (uint64_t)tid));
	     looks++)
		count_threads(thread_list, tracee);
	return !int_map_get(&thread_list->threads, (uint64_t)tid);
}

static struct process_identity read_identity(const struct tracee *tracee)
{
	struct process_identity identity;

	return tracee && remote_read(&tracee->remote, identity_address(tracee->fork_group->image),
				     &identity, sizeof(identity))
		       ? identity
		       : (struct process_identity){0};
}

/* Returns false if it is taking a slot just now, so that nobody can tell which. */
static bool confirm_tracee(struct thread_list *thread_list, struct tracee *tracee)
{
	struct process_identity identity = read_identity(tracee);
	struct proc_status status;

	if (identity.number == 0 || identity.number > MAX_AGENT_PROCESSES)
		return identity.generation == 0;
	/* A child of vfork shows us its parent's memory. */
	if (!proc_read_status(tracee->pid, &status) ||
	    read_identity(tracee_of_fork_group(thread_list, status.parent)).number ==
		    identity.number)
		return true;

	uint32_t *in_slot = &tracee->fork_group->memory->shared->processes[identity.number - 1].pid;
	pid_t libc_id = (pid_t)(LOAD_ONCE(*in_slot) & ~UNCONFIRMED_PID);

	if (!(LOAD_ONCE(*in_slot) & UNCONFIRMED_PID))
		return true;
	if (libc_id != tracee->own_pid && !tracee->was_entered) {
		count_threads(thread_list, tracee);
		tracee->doubtful_tid =
			int_map_get(&thread_list->threads, (uint64_t)libc_id) ? 0 : libc_id;
		tracee->lowest_true_tid = tracee->own_pid;
	}
	if (identity.pid != (uint32_t)tracee->own_pid)
		remote_write(&tracee->remote,
			     identity_address(tracee->fork_group->image) +
				     offsetof(struct process_identity, pid),
			     &tracee->own_pid, sizeof(identity.pid));
	__atomic_store_n(in_slot, (uint32_t)tracee->pid, __ATOMIC_RELEASE);
	tracee->is_confirmed = true;
	return true;
}

/* Such as a child that has made itself undumpable. It counts, but we cannot look into it. */
static bool is_of_closed_tracee(const struct thread_list *thread_list, pid_t tid)
{
	const struct tracee *tracee = find_tracee(thread_list->injector, proc_of_thread(tid));

	return tracee && tracee->remote.memory_fd < 0 && !proc_has_ended(tracee->pid);
}

/*
 * Finds the owner of each new process slot. The slots are listed before the processes are, so one
 * that no living process names is of a process that has ended.
 */
static void confirm_processes(struct thread_list *thread_list)
{
	enum { PID_OF_NOBODY = INT32_MAX };
	struct shared_memory *shared = thread_list->fork_group->memory->shared;
	uint32_t count = LOAD_ONCE(shared->processes_used);
	struct int_map unconfirmed CLEANUP_IN_PLACE(int_map_free) = {0};
	bool are_all_known = true;

	for (uint32_t index = 0; index < MIN(count, MAX_AGENT_PROCESSES); index++) {
		uint32_t pid = LOAD_ONCE(shared->processes[index].pid);

		if (pid & UNCONFIRMED_PID)
			*int_map_place(&unconfirmed, index) = pid;
	}
	if (unconfirmed.count == 0)
		return;
	follow_scan_for_new_processes(thread_list->injector->target);
	update_all(thread_list->injector);
	VEC_FOR (tracee, thread_list->injector->tracees)
		if ((*tracee)->fork_group == thread_list->fork_group && !(*tracee)->is_confirmed)
			are_all_known &= confirm_tracee(thread_list, *tracee);
	INT_MAP_FOR (slot, unconfirmed)
		if (are_all_known &&
		    !is_of_closed_tracee(thread_list, (pid_t)(slot->value & ~UNCONFIRMED_PID)))
			__sync_bool_compare_and_swap(&shared->processes[slot->key].pid,
						     (uint32_t)slot->value, PID_OF_NOBODY);
}

void injector_reap(struct injector *injector)
{
	for (size_t i = 0; !injector->has_left && i < injector->fork_groups->list.count; i++) {
		struct thread_list thread_list = {
			injector, .fork_group = injector->fork_groups->list.items[i]};

		if (thread_list.fork_group->is_preloaded)
			continue;
		confirm_processes(&thread_list);
		reap_processes(thread_list.fork_group->memory, has_process_ended, &thread_list);
		reap_threads(thread_list.fork_group->memory, has_thread_ended, &thread_list);
		int_map_free(&thread_list.threads);
	}
}

int64_t injector_serve(struct injector *injector)
{
	bool is_due = epoll_wait(injector->epoll_fd, &(struct epoll_event){0}, 1, 0) > 0 ||
		      monotonic_ns() >= injector->scan_ns;

	for (size_t i = 0; is_due && i < injector->watches.count; i++)
		file_watch_listen(&injector->watches.items[i], injector->target);
	if (is_due || monotonic_ns() >= injector->look_ns) {
		injector->look_ns = follow_look_again(injector->target);
		scan(injector);
	}
	return MIN(injector->scan_ns, injector->look_ns);
}

void injector_apply(struct injector *injector)
{
	update_all(injector);
}

bool injector_enter(struct injector *injector, struct held_process *held)
{
	struct target *target = injector->target;

	follow_add(target, held->pid);
	follow_exec(target, held->pid, NULL);
	while (drop_departed(injector))
		follow_scan_for_new_processes(target);
	fork_groups_update_spans(injector->fork_groups, target);

	struct tracee *tracee = find_tracee(injector, held->pid) ?: add_tracee(injector, held->pid);

	if (remote_open(&tracee->remote, held->pid, &(struct error){0}) != 0)
		return false;
	tracee->remote.held = held;
	tracee_update(tracee, follow_find(target, held->pid), injector->patching);
	tracee->remote.held = NULL;
	return tracee->fork_group || tracee->is_refused;
}

bool injector_look_at(struct injector *injector, pid_t pid)
{
	struct target *target = injector->target;
	struct process *process = follow_add(target, pid);

	inspect_mappings(target, process);
	fork_groups_update_spans(injector->fork_groups, target);
	if (!has_own_hooks(process, &injector->fork_groups->spans->hooks))
		return false;
	report_gap(
		target->messages, (struct gap_place){.pid = pid},
		"process %d gets no agent, so the calls of a library that it has just loaded are missed until it is attached to; use --engine kernel",
		pid);
	process->has_changed = true;
	injector->scan_ns = 0;
	return true;
}

/* Children that are not timed, or not yet seen, have a copy of the patches too. */
static bool leave_strays(struct injector *injector)
{
	int64_t oldest_ns = monotonic_ns() - injector->started_ns + NS_PER_SECOND;
	pid_list pids = {0};
	bool has_any = false;

	proc_list(&pids);
	VEC_FOR (pid, pids) {
		struct proc_status status;

		if (*pid == getpid() || find_tracee(injector, *pid) ||
		    !proc_read_status(*pid, &status) || status.age_ns > oldest_ns)
			continue;

		struct tracee *tracee = add_tracee(injector, *pid);

		has_any |= tracee_find_fork_group(tracee, injector->fork_groups);
		tracee_leave(tracee, injector->target->messages);
	}
	VEC_FREE(pids);
	return has_any;
}

static void leave_all(struct injector *injector)
{
	if (TAKE_LEAVING(injector->has_left, true) || injector->fork_groups->founded_instances == 0)
		return;
	VEC_FOR (fork_group, injector->fork_groups->list)
		agent_memory_stop((*fork_group)->memory);
	VEC_FOR (tracee, injector->tracees)
		tracee_leave(*tracee, injector->target->messages);
	for (int round = 0; round < MOST_ROUNDS_OF_STRAYS && leave_strays(injector); round++)
		continue;
}

static void look_last(struct injector *injector)
{
	struct target *target = injector->target;

	VEC_FOR (watch, injector->watches)
		file_watch_listen(watch, target);
	follow_scan_for_new_processes(target);
	follow_look_last(target);
	injector->patching->phase = PHASE_IS_OVER;
	settle_watches(injector, update_all(injector), NEVER);
}

/* A launched command has no watches, and a process that was entered tells of no library. */
static void report_unseen_libraries(const struct injector *injector)
{
	const struct target *target = injector->target;

	VEC_FOR (library, target->expected_libraries)
		if (file_has_own_hooks(
			    hook_table_find(&injector->fork_groups->spans->hooks, *library)) &&
		    !int_map_get(&injector->patching->patched_inodes, (*library)->status.st_ino))
			report_gap(
				target->messages, (struct gap_place){.path = (*library)->path},
				"%s was never seen, but a program that gets no agent may have loaded it for a moment; use --engine kernel",
				(*library)->path);
}

void injector_stop(struct injector *injector)
{
	look_last(injector);
	if (injector->target->launch && injector->fork_groups->founded_instances > 0)
		report_unseen_libraries(injector);
	injector_reap(injector);
	leave_all(injector);
}

void injector_list_processes(const struct injector *injector, process_ids *pids)
{
	VEC_FOR (tracee, injector->tracees)
		if ((*tracee)->is_patched)
			*VEC_ADD(*pids) = (*tracee)->pid;
}

int injector_fd(const struct injector *injector)
{
	return injector->epoll_fd;
}

void injector_free(struct injector *injector)
{
	leave_all(injector);
	injector->target->service.heirs = (struct heir_test){0};
	VEC_FOR (tracee, injector->tracees)
		tracee_free(*tracee);
	VEC_FREE(injector->tracees);
	VEC_FOR (watch, injector->watches)
		close_at_scope_end(&watch->fd);
	VEC_FREE(injector->watches);
	close_at_scope_end(&injector->epoll_fd);
	free(injector);
}

static bool has_our_patches(void *injector, pid_t pid)
{
	return fork_group_of(((struct injector *)injector)->fork_groups, pid);
}

struct injector *injector_new(struct patching *patching)
{
	struct injector *injector = NEW(struct injector);

	*injector = (struct injector){patching->target, patching->fork_groups, patching,
				      epoll_create1(EPOLL_CLOEXEC), .started_ns = monotonic_ns()};
	/* Any file may need guards. */
	if (!TAKE_LEAVING(injector->target->keeps_files_open, true) && !injector->target->launch)
		follow_scan(injector->target);
	return injector;
}

int injector_attach(struct injector *injector, struct error *err)
{
	bool has_patches = false;

	injector->target->service.heirs = (struct heir_test){has_our_patches, injector};
	if (is_service(injector->target->options))
		follow_scan_for_new_processes(injector->target);
	*VEC_ADD(injector->watches) = file_watch_new(NULL);
	VEC_FOR (library, injector->target->expected_libraries)
		*VEC_ADD(injector->watches) = file_watch_new(*library);
	VEC_FOR (watch, injector->watches)
		wake_for(injector, watch->fd);
	for (update_all(injector); injector->patching->is_waiting &&
				   monotonic_ns() - injector->started_ns < STARTING_TIME_NS;
	     update_all(injector))
		sleep_ns(RESCAN_PAUSE_NS);
	VEC_FOR (tracee, injector->tracees)
		has_patches |= (*tracee)->is_patched;
	return patching_begin(injector->patching, has_patches, err);
}
