#include "engine/injected/injected.h"

#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "engine/injected/file_watch.h"
#include "engine/injected/loaded_files.h"
#include "engine/injected/seating.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/hook_cost.h"
#include "engine/inproc/span_patches.h"
#include "engine/inproc/support.h"
#include "process/follow.h"
#include "process/proc.h"

#define SCAN_PERIOD_NS (100 * NS_PER_MS)

/* Scans take at most one part in this of our time. */
enum { SCAN_THRIFT = 200, MOST_ROUNDS_OF_STRAYS = 4 };

struct injected_engine {
	struct engine base;
	struct target *target;
	struct families families;
	struct attendance attendance;
	/* Sorted by pid. */
	VEC(struct member *) members;
	struct hook_cost hook_cost;
	size_t spans_seen;
	int64_t scan_ns;
	int64_t look_ns;
	int64_t started_ns;
	/* The first is for programs. */
	VEC(struct file_watch) watches;
	bool has_left;
};

static void wake_for(const struct injected_engine *engine, int fd)
{
	epoll_ctl(engine->base.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

static size_t index_of(const struct injected_engine *engine, pid_t pid)
{
	return VEC_LOWER_BOUND(member, engine->members, (*member)->pid < pid);
}

static struct member *find_member(const struct injected_engine *engine, pid_t pid)
{
	size_t at = index_of(engine, pid);

	return at < engine->members.count && engine->members.items[at]->pid == pid
		       ? engine->members.items[at]
		       : NULL;
}

static struct member *add_member(struct injected_engine *engine, pid_t pid)
{
	struct member *member = member_new(pid);

	wake_for(engine, member->pidfd);
	return *VEC_INSERT(engine->members, index_of(engine, pid)) = member;
}

/*
 * One that has begun another program starts afresh. One that is ending stays for as long as it is
 * listed, or it would be taken for new. Returns whether a family is left empty.
 */
static bool drop_departed(struct injected_engine *engine)
{
	bool has_emptied = false;

	for (size_t i = engine->members.count; i-- > 0;) {
		struct member *member = engine->members.items[i];
		bool is_followed = follow_find(engine->target, member->pid);

		if (is_followed &&
		    (member->remote.memory_fd < 0 || remote_is_current(&member->remote) ||
		     proc_has_ended(member->pid)))
			continue;
		if (member->family)
			reap_earlier_program(member->family->memory, member->pid);
		if (is_followed && proc_has_memory(member->pid))
			follow_exec(engine->target, member->pid, NULL);
		has_emptied |= member->family && member->family->member_count == 1;
		member_free(member);
		VEC_REMOVE(engine->members, i);
	}
	return has_emptied;
}

/* Returns how many processes it found that may have been missed until now. */
static size_t attend_to_all(struct injected_engine *engine)
{
	struct target *target = engine->target;
	struct span_set *spans = engine->families.spans;
	size_t found = 0;

	target_update_spans(target, spans);

	bool is_for_all =
		TAKE_LEAVING(engine->spans_seen, spans->spans.count) != spans->spans.count;

	for (size_t i = 0; is_for_all && i < engine->families.list.count; i++)
		span_set_publish_names(spans,
				       &engine->families.list.items[i]->memory->shared->names);
	is_for_all |= TAKE_LEAVING(engine->attendance.is_waiting, false);
	VEC_FOR (process, target->processes) {
		struct member *member = find_member(engine, process->pid);

		process->has_changed |= member && check_witnesses(member, target->messages);
		/* A library without sites may need guards. */
		process->has_changed |= member && member->family && !member->is_refused &&
					member->guarded_mappings != process->mappings_hash;
		if (!TAKE_LEAVING(process->has_changed, false) && !is_for_all && member)
			continue;

		bool is_new =
			!member && !member_find_family(member = add_member(engine, process->pid),
						       &engine->families);

		member_attend(member, process, &engine->attendance);
		found += is_new && (member->family || !proc_has_ended(process->pid));
	}
	VEC_FOR (binary, target->cache)
		if ((*binary)->reach != REACH_EACH_PROCESS && target->options->kind != TARGET_PID)
			file_watch_add_program(engine->watches.items, *binary);
	return found;
}

/* Returns whether a watch still waits for a scan to find something. */
static bool settle_watches(struct injected_engine *engine, size_t found, int64_t scan_ns)
{
	size_t patched = TAKE_LEAVING(engine->attendance.newly_patched_files, 0);
	bool is_waiting = false;

	VEC_FOR (watch, engine->watches) {
		file_watch_settle(watch, watch->library ? patched : found, scan_ns, engine->target);
		is_waiting |= watch->unseen > 0;
	}
	return is_waiting;
}

static void scan(struct injected_engine *engine)
{
	int64_t start_ns = monotonic_ns();

	follow_scan_for_new_processes(engine->target);
	VEC_FOR (watch, engine->watches)
		if (watch->library && watch->unseen)
			follow_look_last(engine->target);

	int64_t scanned_ns = monotonic_ns();

	/* The last of a family may have forked since the listing, as a daemon does. */
	while (drop_departed(engine))
		follow_scan_for_new_processes(engine->target);

	size_t found = attend_to_all(engine);

	follow_forget_departed(engine->target);
	/* When the process of -p has ended, its family still leads to the children to unpatch. */
	if (engine->members.count > 0 || engine->target->options->kind != TARGET_PID)
		families_keep_up(&engine->families);
	engine->scan_ns = scanned_ns +
			  (settle_watches(engine, found, start_ns) || engine->attendance.is_waiting
				   ? RESCAN_PAUSE_NS
				   : MAX(SCAN_PERIOD_NS, SCAN_THRIFT * (scanned_ns - start_ns)));
}

struct census {
	struct injected_engine *engine;
	const struct family *family;
	/* The threads of this process, by the ids that they know. */
	pid_t counted_pid;
	struct int_map threads;
};

static const struct member *member_of_family(const struct census *census, pid_t pid)
{
	const struct member *member = find_member(census->engine, pid);

	return member && member->family == census->family ? member : NULL;
}

static bool has_process_ended(void *context, pid_t pid)
{
	const struct member *member = member_of_family(context, pid);

	return !((uint32_t)pid & UNCONFIRMED_PID) &&
	       (!member || !remote_is_current(&member->remote));
}

static void count_threads(struct census *census, const struct member *member)
{
	pid_list tids = {0};

	int_map_free(&census->threads);
	census->counted_pid = member->pid;
	proc_list_threads(member->pid, &tids);
	VEC_FOR (tid, tids)
		if (*tid != member->pid || !proc_thread_has_left(*tid))
			*int_map_place(&census->threads, (uint64_t)(member->own_pid == member->pid
									    ? *tid
									    : proc_own_id(*tid))) =
				(uint64_t)*tid;
	VEC_FREE(tids);
}

/* A listing can pass over a thread while others end, so it takes two to miss one. */
static bool has_thread_ended(void *context, pid_t pid, pid_t tid)
{
	struct census *census = context;
	const struct member *member = member_of_family(census, pid);

	if (!member || tid == member->doubtful_tid || tid < member->lowest_true_tid)
		return false;
	if (member->own_pid == member->pid)
		return proc_thread_has_left(tid);
	for (int looks = 0; looks < 2 && (census->counted_pid != member->pid ||
					  !int_map_get(&census->threads, (uint64_t)tid));
	     looks++)
		count_threads(census, member);
	return !int_map_get(&census->threads, (uint64_t)tid);
}

static struct process_identity read_identity(const struct member *member)
{
	struct process_identity identity;

	return member && remote_read(&member->remote, identity_address(member->family->image),
				     &identity, sizeof(identity))
		       ? identity
		       : (struct process_identity){0};
}

/* Returns false if it is taking a slot just now, so that nobody can tell which. */
static bool confirm_member(struct census *census, struct member *member)
{
	struct process_identity identity = read_identity(member);
	struct proc_status status;

	if (identity.number == 0 || identity.number > MAX_AGENT_PROCESSES)
		return identity.generation == 0;
	/* A child of vfork shows us its parent's memory. */
	if (!proc_read_status(member->pid, &status) ||
	    read_identity(member_of_family(census, status.parent)).number == identity.number)
		return true;

	uint32_t *in_slot = &member->family->memory->shared->processes[identity.number - 1].pid;
	pid_t libc_id = (pid_t)(LOAD_ONCE(*in_slot) & ~UNCONFIRMED_PID);

	if (!(LOAD_ONCE(*in_slot) & UNCONFIRMED_PID))
		return true;
	if (libc_id != member->own_pid && !member->was_entered) {
		count_threads(census, member);
		member->doubtful_tid =
			int_map_get(&census->threads, (uint64_t)libc_id) ? 0 : libc_id;
		member->lowest_true_tid = member->own_pid;
	}
	if (identity.pid != (uint32_t)member->own_pid)
		remote_write(&member->remote,
			     identity_address(member->family->image) +
				     offsetof(struct process_identity, pid),
			     &member->own_pid, sizeof(identity.pid));
	__atomic_store_n(in_slot, (uint32_t)member->pid, __ATOMIC_RELEASE);
	member->is_confirmed = true;
	return true;
}

/* Such as a child that has made itself undumpable. It counts, but we cannot look into it. */
static bool is_of_closed_member(const struct census *census, pid_t tid)
{
	const struct member *member = find_member(census->engine, proc_of_thread(tid));

	return member && member->remote.memory_fd < 0 && !proc_has_ended(member->pid);
}

/*
 * Finds the owner of each new process slot. The slots are listed before the processes are, so one
 * that no living process names is of a process that has ended.
 */
static void confirm_processes(struct census *census)
{
	enum { PID_OF_NOBODY = INT32_MAX };
	struct shared_memory *shared = census->family->memory->shared;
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
	follow_scan_for_new_processes(census->engine->target);
	attend_to_all(census->engine);
	VEC_FOR (member, census->engine->members)
		if ((*member)->family == census->family && !(*member)->is_confirmed)
			are_all_known &= confirm_member(census, *member);
	INT_MAP_FOR (slot, unconfirmed)
		if (are_all_known &&
		    !is_of_closed_member(census, (pid_t)(slot->value & ~UNCONFIRMED_PID)))
			__sync_bool_compare_and_swap(&shared->processes[slot->key].pid,
						     (uint32_t)slot->value, PID_OF_NOBODY);
}

static void reap(struct injected_engine *engine)
{
	for (size_t i = 0; i < engine->families.list.count; i++) {
		struct census census = {engine, .family = engine->families.list.items[i]};

		confirm_processes(&census);
		reap_processes(census.family->memory, has_process_ended, &census);
		reap_threads(census.family->memory, has_thread_ended, &census);
		int_map_free(&census.threads);
	}
}

static int serve(struct engine *base, struct error *err)
{
	struct injected_engine *engine = (struct injected_engine *)base;
	bool is_due = epoll_wait(base->fd, &(struct epoll_event){0}, 1, 0) > 0 ||
		      monotonic_ns() >= engine->scan_ns;

	for (size_t i = 0; is_due && i < engine->watches.count; i++)
		file_watch_listen(&engine->watches.items[i], engine->target);
	if (is_due || monotonic_ns() >= engine->look_ns) {
		engine->look_ns = follow_look_again(engine->target);
		scan(engine);
	}
	base->wake_ns = agent_tracking_serve(&engine->families.tracking, &base->stuck);
	base->wake_ns = MIN(base->wake_ns, MIN(engine->scan_ns, engine->look_ns));
	if (engine->families.calls.recorder)
		base->wake_ns = families_drain(&engine->families, false)
					? 0
					: MIN(base->wake_ns, monotonic_ns() + DRAIN_PERIOD_NS);
	return 0;
}

/* Children that are not timed, or not yet seen, have a copy of the patches too. */
static bool leave_strays(struct injected_engine *engine)
{
	int64_t oldest_ns = monotonic_ns() - engine->started_ns + NS_PER_SECOND;
	pid_list pids = {0};
	bool has_any = false;

	proc_list(&pids);
	VEC_FOR (pid, pids) {
		struct proc_status status;

		if (*pid == getpid() || find_member(engine, *pid) ||
		    !proc_read_status(*pid, &status) || status.age_ns > oldest_ns)
			continue;

		struct member *member = add_member(engine, *pid);

		has_any |= member_find_family(member, &engine->families);
		member_leave(member, engine->target->messages);
	}
	VEC_FREE(pids);
	return has_any;
}

static void leave_all(struct injected_engine *engine)
{
	if (TAKE_LEAVING(engine->has_left, true) || engine->families.list.count == 0)
		return;
	VEC_FOR (family, engine->families.list)
		agent_memory_stop((*family)->memory);
	VEC_FOR (member, engine->members)
		member_leave(*member, engine->target->messages);
	for (int round = 0; round < MOST_ROUNDS_OF_STRAYS && leave_strays(engine); round++)
		continue;
}

static void report_last_news(struct injected_engine *engine)
{
	struct target *target = engine->target;

	VEC_FOR (watch, engine->watches)
		file_watch_listen(watch, target);
	follow_scan_for_new_processes(target);
	follow_look_last(target);
	engine->attendance.phase = PHASE_IS_OVER;
	settle_watches(engine, attend_to_all(engine), NEVER);
}

static int stop(struct engine *base, struct error *err)
{
	struct injected_engine *engine = (struct injected_engine *)base;

	VEC_FOR (family, engine->families.list)
		agent_memory_stop((*family)->memory);
	report_last_news(engine);
	reap(engine);
	leave_all(engine);
	families_keep_up(&engine->families);
	agent_tracking_conclude(&engine->families.tracking);
	if (engine->families.calls.recorder)
		families_drain(&engine->families, true);
	return 0;
}

static int read_total(struct engine *base, struct snapshot *total, struct error *err)
{
	struct injected_engine *engine = (struct injected_engine *)base;

	if (!engine->has_left)
		reap(engine);
	families_read(&engine->families, total);
	return 0;
}

static void take_slow(struct engine *base, const struct snapshot *interval,
		      const struct snapshot *total, struct call_reports *slow)
{
	agent_tracking_take_slow(&((struct injected_engine *)base)->families.tracking, interval,
				 total, slow);
}

static void list_processes(struct engine *base, process_ids *pids)
{
	VEC_FOR (member, ((struct injected_engine *)base)->members)
		if ((*member)->is_patched)
			*VEC_ADD(*pids) = (*member)->pid;
}

static size_t count_processes(struct engine *base)
{
	size_t count = 0;

	VEC_FOR (member, ((struct injected_engine *)base)->members)
		count += (*member)->is_patched;
	return count;
}

static struct hit_cost cost_of_hit(struct engine *base, const struct planned_site *site)
{
	struct injected_engine *engine = (struct injected_engine *)base;

	return cost_of_hook(&engine->hook_cost, &engine->families.clock, site->shared);
}

static void shed(struct engine *base, uint32_t span)
{
	VEC_FOR (member, ((struct injected_engine *)base)->members)
		member_shed(*member, span);
}

static void free_engine(struct engine *base)
{
	struct injected_engine *engine = (struct injected_engine *)base;

	leave_all(engine);
	VEC_FOR (member, engine->members)
		member_free(*member);
	VEC_FREE(engine->members);
	families_free(&engine->families);
	attendance_free(&engine->attendance);
	VEC_FOR (watch, engine->watches)
		close_at_scope_end(&watch->fd);
	VEC_FREE(engine->watches);
	close_at_scope_end(&base->fd);
	free(engine);
}

static void start_watches(struct injected_engine *engine)
{
	*VEC_ADD(engine->watches) = file_watch_new(NULL);
	VEC_FOR (library, engine->target->expected_libraries)
		*VEC_ADD(engine->watches) = file_watch_new(*library);
	VEC_FOR (watch, engine->watches)
		wake_for(engine, watch->fd);
}

static struct engine *start_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	static const struct engine_ops ops = {count_processes, serve,	  stop,	       read_total,
					      free_engine,     take_slow, cost_of_hit, shed,
					      list_processes,  NULL};
	struct injected_engine *engine = NEW(struct injected_engine);
	struct engine *base CLEANUP(engine_free) = &engine->base;

	*engine = (struct injected_engine){
		.base = {&injected_engine_kind, &ops, .fd = epoll_create1(EPOLL_CLOEXEC)},
		.target = target,
		.families = {spans, options, target->messages,
			     .calls = {options->recorder, .messages = target->messages}},
		.attendance = {target, .families = &engine->families},
		.started_ns = monotonic_ns(),
	};
	if (options->recorder)
		options->recorder->wants_calls = false;
	start_watches(engine);
	agent_clock_start(&engine->families.clock);
	agent_tracking_begin(&engine->families.tracking, target, spans, options,
			     &engine->families.clock);
	for (attend_to_all(engine); engine->attendance.is_waiting &&
				    monotonic_ns() - engine->started_ns < STARTING_TIME_NS;
	     attend_to_all(engine))
		sleep_ns(RESCAN_PAUSE_NS);
	if (attendance_begin(&engine->attendance, count_processes(base) > 0, err) != 0)
		return NULL;
	base->live_since_ns = monotonic_ns();
	return TAKE(base);
}

static void examine_file(struct binary *binary, const site_plan *plan)
{
	span_patches_of(binary, plan, WAY_INJECTED);
}

const struct engine_kind injected_engine_kind = {
	.facts = INPROC_FACTS,
	.check_run = inproc_check_run,
	.examine_file = examine_file,
	.start = start_engine,
};
