#include "engine/kernel/kernel.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/files.h"
#include "engine/kernel/attachments.h"
#include "engine/kernel/kernel_tracking.h"
#include "engine/kernel/questions.h"
#include "engine/kernel/trap_cost.h"
#include "engine/span_events.h"
#include "process/follow.h"
#include "process/service.h"
#include "process/target_files.h"

#define DRAIN_PERIOD_NS (10 * NS_PER_MS)

/* A storm of forks must not keep us from printing an interval. */
enum { MAX_EVENTS_AT_ONCE = 256, LAST_ROUNDS_OF_EVENTS = 64, MAX_SPAN_EVENTS_AT_ONCE = 1 << 20 };

struct kernel_engine {
	struct engine base;
	struct target *target;
	struct span_set *spans;
	struct programs *programs;
	struct attachments *attachments;
	struct ring_buffer *events;
	unsigned events_handled;
	/* These two are NULL unless there is a recording. */
	struct ring_buffer *span_ring;
	struct span_events *recording;
	/* NULL unless calls are tracked. */
	struct call_source *tracking;
	struct trap_cost trap_cost;
	struct link_closer trap_cost_closer;
};

/* `sent` is NULL for a process that the kernel does not follow. */
static void on_exec(struct kernel_engine *engine, pid_t pid, const struct exec_event *sent)
{
	if (!sent)
		follow_exec(engine->target, pid, NULL);
	else if (!follow_exec(engine->target, pid,
			      &(struct exec_report){sent->has_the_name, sent->has_new_leader,
						    sent->real_inode, sent->path}))
		programs_follow(engine->programs, pid, false);
}

static void on_join(struct kernel_engine *engine, pid_t pid, const struct join_event *sent)
{
	struct join_report report = {sent->is_followed, (pid_t)sent->event.parent_pid,
				     sent->real_inode};

	if (!follow_join(engine->target, pid, &report) && sent->is_followed)
		programs_follow(engine->programs, pid, false);
}

static int on_process_event(void *context, void *data, size_t size)
{
	struct kernel_engine *engine = context;
	const struct process_event *event = data;
	pid_t pid = (pid_t)event->pid;

	if (event->change == PROCESS_FORKED)
		follow_fork(engine->target, pid, (pid_t)event->parent_pid);
	else if (event->change == PROCESS_EXECED)
		on_exec(engine, pid, size == sizeof(struct exec_event) ? data : NULL);
	else if (event->change == PROCESS_LOST_THREAD)
		follow_lost_thread(engine->target, pid, (pid_t)event->lost_tid);
	else if (event->change == PROCESS_COPIED_CODE)
		attachments_report_copy(engine->attachments, pid,
					&((struct copy_event *)data)->range);
	else if (event->change == PROCESS_JOINED_CGROUP)
		on_join(engine, pid, data);
	else
		follow_exit(engine->target, pid, (int)event->signal);
	return ++engine->events_handled < MAX_EVENTS_AT_ONCE ? 0 : -EAGAIN;
}

/* Returns whether some were left. */
static bool take_process_events(struct kernel_engine *engine)
{
	engine->events_handled = 0;
	return ring_buffer__consume(engine->events) == -EAGAIN;
}

static int on_span_event(void *context, void *data, size_t size)
{
	struct kernel_engine *engine = context;
	struct recorder *recorder = engine->recording->recorder;
	const struct span_event *event = data;
	struct recorded_thread *thread = recorder_find_thread(recorder, event->thread);

	if (event->role == THREAD_ENDED) {
		if (thread)
			recorder_end_thread(recorder, thread);
		return 0;
	}
	if (!thread || thread->pid != event->pid)
		thread = recorder_add_thread(recorder, event->thread, event->pid, event->tid);
	recorder_name_thread(thread, event->comm);
	span_events_add(engine->recording, thread, event->role, &event->frame, event->time_ns);
	recorder_relieve(recorder, thread);
	return ++engine->events_handled < MAX_SPAN_EVENTS_AT_ONCE ? 0 : -EAGAIN;
}

static void drain_span_events(struct kernel_engine *engine)
{
	engine->events_handled = 0;
	ring_buffer__consume(engine->span_ring);
	recorder_count_loss(engine->recording->recorder, NULL, LOSS_TO_SPEED,
			    programs_take_lost_span_events(engine->programs));
	recorder_end_round(engine->recording->recorder);
	engine->base.wake_ns = MIN(engine->base.wake_ns, monotonic_ns() + DRAIN_PERIOD_NS);
}

/* Returns whether the kernel had it wrong until now, as when its parent was made again. */
static bool update_cgroup(struct kernel_engine *engine)
{
	if (engine->target->options->kind != TARGET_CGROUP)
		return false;

	struct cgroup_place place = service_locate_cgroup(engine->target);

	return programs_set_cgroup(engine->programs, &place);
}

static int catch_up(struct kernel_engine *engine, enum attachments_phase phase, struct error *err)
{
	take_process_events(engine);

	bool has_new_cgroup = update_cgroup(engine);

	if (programs_take_lost_events(engine->programs) || has_new_cgroup)
		follow_scan(engine->target);
	engine->base.wake_ns =
		MIN(follow_look_again(engine->target), engine->target->service.search_ns ?: NEVER);
	if (engine->span_ring)
		drain_span_events(engine);
	if (engine->tracking) {
		int64_t due_ns = call_tracker_serve(engine->tracking->tracker, &engine->base.stuck);

		engine->base.wake_ns = MIN(engine->base.wake_ns, due_ns);
	}

	int result = attachments_update(engine->attachments, phase, err);

	if (attachments_has_retired_files(engine->attachments))
		engine->base.wake_ns = 0;
	return result;
}

static void apply(struct engine *base)
{
	attachments_update(((struct kernel_engine *)base)->attachments, PHASE_RUNNING,
			   &(struct error){0});
}

static void learn_callers(struct kernel_engine *engine)
{
	struct unknown_callers *seen = programs_unknown_callers(engine->programs);

	engine->base.wake_ns = MIN(engine->base.wake_ns, monotonic_ns() + DRAIN_PERIOD_NS);
	if (!target_learn_callers(engine->target, engine->spans, seen, &(struct int_map){0}))
		return;
	__atomic_store_n(&seen->hooked_since, UINT64_MAX, __ATOMIC_SEQ_CST);
	apply(&engine->base);
	__atomic_store_n(&seen->hooked_since, (uint64_t)monotonic_ns(), __ATOMIC_SEQ_CST);
}

static int serve(struct engine *base, struct error *err)
{
	struct kernel_engine *engine = (struct kernel_engine *)base;
	int result = catch_up(engine, PHASE_RUNNING, err);

	if (engine->spans->hooks.may_learn)
		learn_callers(engine);
	return result;
}

static bool attach_while_held(void *context)
{
	struct kernel_engine *engine = context;
	struct error ignored;

	catch_up(engine, PHASE_HELD, &ignored);
	return !attachments_is_waiting(engine->attachments);
}

static int stop(struct engine *base, struct error *err)
{
	struct kernel_engine *engine = (struct kernel_engine *)base;

	programs_set_live(engine->programs, false);
	for (int round = 0; round < LAST_ROUNDS_OF_EVENTS && take_process_events(engine); round++)
		continue;
	follow_look_last(engine->target);
	attachments_conclude(engine->attachments);
	attachments_free(TAKE(engine->attachments));
	if (engine->span_ring)
		drain_span_events(engine);
	return 0;
}

static int read_total(struct engine *base, struct snapshot *total, struct error *err)
{
	struct kernel_engine *engine = (struct kernel_engine *)base;

	return programs_read(engine->programs, engine->spans, total, err);
}

static size_t count_processes(struct engine *base)
{
	const struct kernel_engine *engine = (struct kernel_engine *)base;

	return engine->attachments ? attachments_count_processes(engine->attachments) : 0;
}

static void take_slow(struct engine *base, const struct snapshot *interval,
		      const struct snapshot *total, struct call_reports *slow)
{
	struct kernel_engine *engine = (struct kernel_engine *)base;

	if (engine->tracking)
		call_tracker_take_slow(engine->tracking->tracker, interval, total, slow);
}

static struct hit_cost cost_of_hit(struct engine *base, struct planned_action planned)
{
	struct kernel_engine *engine = (struct kernel_engine *)base;
	const struct trap_cost *traps = &engine->trap_cost;
	const struct site *site = action_site(planned.file, planned.action);

	if (!traps->emulated_ns)
		engine->trap_cost = measure_traps(engine->programs, &engine->trap_cost_closer);

	double cost_ns = planned.action->is_stepped ? traps->stepped_ns : traps->emulated_ns;

	if (site && site->has_long_nop && traps->long_no_op_ns < cost_ns)
		cost_ns = traps->long_no_op_ns;
	/* The rest of the start's trap and the first part of the end's make one. */
	return (struct hit_cost){cost_ns, cost_ns};
}

static void list_processes(struct engine *base, process_ids *pids)
{
	VEC_FOR (process, ((struct kernel_engine *)base)->target->processes)
		*VEC_ADD(*pids) = process->pid;
}

static void list_descendants(struct engine *base, process_ids *pids)
{
	take_process_events((struct kernel_engine *)base);
	list_processes(base, pids);
}

static void free_engine(struct engine *base)
{
	struct kernel_engine *engine = (struct kernel_engine *)base;

	ring_buffer__free(TAKE(engine->span_ring));
	if (engine->attachments)
		attachments_free(engine->attachments);
	link_closer_wait(&engine->trap_cost_closer);
	engine->target->inodes = (struct inode_finder){0};
	if (engine->recording)
		span_events_free(engine->recording);
	free(engine->recording);
	if (engine->tracking)
		kernel_tracking_free(engine->tracking);
	ring_buffer__free(engine->events);
	if (engine->programs)
		programs_free(engine->programs);
	close_at_scope_end(&base->fd);
	free(engine);
}

static int watch(int epoll_fd, int fd)
{
	struct epoll_event readable = {.events = EPOLLIN};

	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &readable);
}

static int open_events(struct kernel_engine *engine, struct error *err)
{
	int events_fd = programs_events_fd(engine->programs);

	engine->base.fd = epoll_create1(EPOLL_CLOEXEC);
	engine->events = ring_buffer__new(events_fd, on_process_event, engine, NULL);
	if (!engine->events || watch(engine->base.fd, events_fd) != 0 ||
	    watch(engine->base.fd, attachments_fd(engine->attachments)) != 0 ||
	    (engine->tracking && watch(engine->base.fd, kernel_tracking_fd(engine->tracking)) != 0))
		return fail_with(err, "raise the limit on open files (ulimit -n)",
				 "cannot follow processes: %s", strerror(errno));
	return 0;
}

static int open_recording(struct kernel_engine *engine, struct recorder *recorder,
			  struct error *err)
{
	engine->recording = NEW(struct span_events);
	engine->recording->recorder = recorder;
	engine->recording->spans = engine->spans;
	engine->recording->labels = engine->programs->labels;
	engine->span_ring = ring_buffer__new(programs_span_events_fd(engine->programs),
					     on_span_event, engine, NULL);
	if (!engine->span_ring)
		return fail_with(err, "raise the limits on memory and open files",
				 "cannot read the kernel's events: %s", strerror(errno));
	return 0;
}

/* The maps are sized once, so later spans are limited too. */
static int take_room_for_spans(struct span_set *spans, const struct target *target,
			       struct error *err)
{
	if (spans->spans.count > MAX_KERNEL_SPANS)
		return fail_with(err, "narrow -b or -f, or use --engine inproc",
				 "too many spans in %s: the limit is %d for the kernel engine",
				 target_name(target), MAX_KERNEL_SPANS);
	spans->limit = MAX_KERNEL_SPANS;
	return 0;
}

static int start(struct kernel_engine *engine, const struct engine_options *options,
		 struct error *err)
{
	struct target *target = engine->target;

	if (take_room_for_spans(engine->spans, target, err) != 0)
		return -1;
	target_follow_tail_calls(target, engine->spans, false);
	/* First, so that the command inherits none of the limits and signal masks set below. */
	if (target->launch && target_fork_command(target, err) != 0)
		return -1;
	raise_descriptor_limit();
	engine->programs = programs_load(target, engine->spans, options, err);
	if (!engine->programs ||
	    (options->recorder && open_recording(engine, options->recorder, err) != 0))
		return -1;
	if (options->query.settings.tracks_calls &&
	    !(engine->tracking = kernel_tracking_new(engine->programs, target, engine->spans,
						     &options->tracking, err)))
		return -1;
	update_cgroup(engine);
	target_use_inode_finder(target, (struct inode_finder){ask_real_inode, engine->programs});
	target_refresh_files(target);
	engine->attachments = attachments_new(engine->programs, target, engine->spans, options);
	if (open_events(engine, err) != 0 ||
	    attachments_update(engine->attachments, PHASE_SETUP, err) != 0)
		return -1;
	/* What forked or started while the programs were loading sent no event. */
	if (!target->launch || launch_is_released(target->launch))
		follow_scan(target);
	if (attachments_update(engine->attachments, PHASE_SETUP, err) != 0)
		return -1;
	if (target->interpreter && attachments_needs_start_up(engine->attachments))
		target->launch->hold = (struct start_up_hold){attach_while_held, engine};
	programs_set_live(engine->programs, true);
	engine->base.live_since_ns = monotonic_ns();
	return 0;
}

static struct engine *start_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	static const struct engine_ops ops = {
		count_processes, serve,	      stop,  read_total,     free_engine,
		take_slow,	 cost_of_hit, apply, list_processes, list_descendants};
	struct kernel_engine *engine = NEW(struct kernel_engine);
	struct engine *base CLEANUP(engine_free) = &engine->base;

	engine->base = (struct engine){.kind = &kernel_engine_kind, .ops = &ops, .fd = -1};
	engine->target = target;
	engine->spans = spans;
	return start(engine, options, err) == 0 ? TAKE(base) : NULL;
}

/* Only loading its programs tells whether the kernel will have them. */
static int check_run(const struct target *target, const struct engine_options *options,
		     struct error *err)
{
	return programs_check_support(err);
}

const struct engine_kind kernel_engine_kind = {
	.facts = {KERNEL_ENGINE, .usual_floor_ns = 1000, .usual_pair_ns = 2500},
	.check_run = check_run,
	.start = start_engine,
};
