#include "process/remote/stops.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/int_map.h"
#include "process/proc.h"
#include "process/remote/signal_frames.h"

#define STOP_PATIENCE_NS (5 * NS_PER_SECOND)
#define LEAVING_PATIENCE_NS (2 * NS_PER_SECOND)
/* For a thread to be seen waiting, where a stop may wake others. */
#define PARENT_PATIENCE_NS (200 * NS_PER_MS)
#define RETRY_PAUSE_NS (100 * NS_PER_US)

enum { MOST_SEIZED = 32768, CALL_STOP = SIGTRAP | 0x80 };

/* Since the last time that all were released. */
static volatile pid_t seized[MOST_SEIZED];
static volatile size_t seized_count;

static bool has_ended(const siginfo_t *report)
{
	return report->si_pid && report->si_code != CLD_TRAPPED && report->si_code != CLD_STOPPED;
}

void stops_reap_the_dead(void)
{
	for (size_t i = 0; i < seized_count; i++) {
		siginfo_t report = {0};

		if (waitid(P_PID, (id_t)seized[i], &report, WEXITED | WNOHANG | WNOWAIT | __WALL) ==
			    0 &&
		    has_ended(&report))
			waitid(P_PID, (id_t)seized[i], &report, WEXITED | WNOHANG | __WALL);
	}
}

/* So that other work does not keep us, and with us the stopped threads, waiting. */
static void hurry(bool is_on)
{
	enum { SHORTEST_SLICE_NS = 100000 };
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t slice_ns, deadline_ns, period_ns;
	} wish = {sizeof(wish), SCHED_OTHER, .nice = getpriority(PRIO_PROCESS, 0),
		  .slice_ns = SHORTEST_SLICE_NS};

	if (!is_on || sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) != 0)
		syscall(SYS_sched_setattr, 0, &wish, 0);
}

static bool interrupt(pid_t tid, struct stopped_thread *thread)
{
	if (seized_count == 0)
		hurry(true);
	*thread = (struct stopped_thread){tid, .since_ns = monotonic_ns()};
	if (seized_count == MOST_SEIZED)
		return false;
	seized[seized_count] = tid;
	seized_count++;
	if (ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD) != 0)
		return false;
	thread->memo = note_call(tid);
	return ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
}

/* `*is_job_stop` is for a stop that SIGSTOP or the like has caused, or is about to. */
static enum stop_kind await_stop(struct stopped_thread *thread, bool *is_job_stop)
{
	int64_t deadline_ns = monotonic_ns() + STOP_PATIENCE_NS;
	siginfo_t report = {0};

	/* The helper's timer ends each wait. A main thread that has left is never reported. */
	while (waitid(P_PID, (id_t)thread->tid, &report, WSTOPPED | WEXITED | WNOWAIT | __WALL) !=
	       0)
		if (errno != EINTR || monotonic_ns() > deadline_ns ||
		    proc_thread_has_left(thread->tid))
			return NOT_STOPPED;
	if (has_ended(&report))
		return NOT_STOPPED;

	int number = report.si_status & 0xff;
	bool is_event = report.si_status >> 8 == PTRACE_EVENT_STOP;

	*is_job_stop = number == SIGSTOP || (is_event && number != SIGTRAP);
	thread->signal = is_event || number == CALL_STOP ? 0 : number;
	if (is_event)
		return STOPPED_BY_US;
	return thread->signal ? STOPPED_FOR_SIGNAL : STOPPED_AT_CALL;
}

enum stop_kind thread_await(struct stopped_thread *thread)
{
	return await_stop(thread, &(bool){false});
}

static bool may_resume_sleep(struct remote *remote, const struct stopped_thread *thread)
{
	struct filters filters CLEANUP_IN_PLACE(filters_free) = {0};
	bool is_allowed = !remote->has_foreign_filters ||
			  (filters_read(&filters, thread->tid) &&
			   filters_allow(&filters, ADDRESS_OF(thread->registers),
					 SYS_restart_syscall, (uint64_t[6]){0}));

	remote->may_resume_sleeps |= is_allowed && filters.starts.count > 0;
	return is_allowed;
}

static bool complete_stop(struct remote *remote, struct stopped_thread *thread)
{
	bool is_job_stop = false;

	if (await_stop(thread, &is_job_stop) == NOT_STOPPED ||
	    !registers_read(thread->tid, &thread->registers))
		return false;
	if (!is_job_stop && mend_interrupted_call(remote, thread->tid, &thread->registers,
						  &thread->memo, may_resume_sleep(remote, thread)))
		registers_write(thread->tid, &thread->registers);
	return true;
}

bool thread_stop(struct remote *remote, pid_t tid, struct stopped_thread *thread)
{
	bool is_stopped = interrupt(tid, thread) && complete_stop(remote, thread);

	/* Until now it was waiting for a processor, as it would have anyway. */
	thread->since_ns = monotonic_ns();
	if (!is_stopped)
		thread_release(remote, thread);
	return is_stopped;
}

static void detach(struct remote *remote, const struct stopped_thread *thread)
{
	if (ptrace(PTRACE_DETACH, thread->tid, 0, thread->signal) == 0)
		remote->longest_pause_ns =
			MAX(remote->longest_pause_ns, monotonic_ns() - thread->since_ns);
}

static void forget_seized(struct remote *remote, size_t count)
{
	remote->most_threads_paused = MAX(remote->most_threads_paused, count);
	stops_reap_the_dead();
	seized_count = 0;
	hurry(false);
}

void thread_release(struct remote *remote, struct stopped_thread *thread)
{
	detach(remote, thread);
	forget_seized(remote, 1);
}

void threads_release_all(struct remote *remote, stopped_threads *threads)
{
	for (size_t i = threads->count; i-- > 0;)
		detach(remote, &threads->items[i]);
	forget_seized(remote, threads->count);
	VEC_FREE(*threads);
}

static const struct thread_sample *find_unsafe(const thread_samples *samples)
{
	VEC_FOR (sample, *samples)
		if (sample->effect == STOP_IS_UNSAFE)
			return sample;
	return NULL;
}

/* The highest is stopped first, and released last. */
static int urgency(const struct thread_sample *sample)
{
	/* So that no SIGCHLD can wake it: see STOP_MAY_WAKE_OTHERS. */
	if (sample->is_among_parents && fails_if_woken(sample))
		return sample->is_parent ? 2 : 3;
	if (sample->is_parent)
		return -1;
	/* Each that is at work takes a processor from us. */
	return sample->is_running;
}

static int compare_urgency(const void *left, const void *right)
{
	return COMPARE(urgency(left), urgency(right));
}

/* Returns a thread that is there and did not stop, or 0. */
static pid_t stop_these(struct remote *remote, const pid_list *tids, struct int_map *tried,
			stopped_threads *threads)
{
	size_t first = threads->count;
	pid_t stubborn = 0;

	for (size_t i = tids->count; i-- > 0;) {
		pid_t tid = tids->items[i];

		if (TAKE_LEAVING(*int_map_place(tried, (uint64_t)tid), true) ||
		    interrupt(tid, VEC_ADD(*threads)))
			continue;
		threads->count--;
		stubborn = proc_thread_has_left(tid) ? stubborn : tid;
	}
	for (size_t i = threads->count; i-- > first;) {
		if (complete_stop(remote, &threads->items[i]))
			continue;
		stubborn = proc_thread_has_left(threads->items[i].tid) ? stubborn
								       : threads->items[i].tid;
		VEC_REMOVE(*threads, i);
	}
	return stubborn;
}

int threads_stop_all(struct remote *remote, stopped_threads *threads, struct error *err)
{
	int64_t start_ns = monotonic_ns();
	struct int_map tried CLEANUP_IN_PLACE(int_map_free) = {0};
	thread_samples samples = {0};
	pid_list tids = {0};
	pid_t stubborn = 0;

	sample_threads(remote, &samples);
	for (size_t looks = 1; find_unsafe(&samples) && !has_waited_enough(start_ns, looks);
	     looks++) {
		sleep_ns(RETRY_PAUSE_NS);
		sample_threads(remote, &samples);
	}

	pid_t unsafe = find_unsafe(&samples) ? find_unsafe(&samples)->tid : 0;

	VEC_SORT(samples, compare_urgency);
	VEC_FOR (sample, samples)
		*VEC_ADD(tids) = sample->tid;
	VEC_FREE(samples);
	/* Those that are not stopped yet may start others. */
	for (size_t known = SIZE_MAX; !unsafe && !stubborn && known != tried.count;) {
		known = tried.count;
		stubborn = stop_these(remote, &tids, &tried, threads);
		tids.count = 0;
		if (known != tried.count)
			proc_list_threads(remote->pid, &tids);
	}
	VEC_FREE(tids);
	if (!unsafe && !stubborn)
		return 0;
	threads_release_all(remote, threads);
	return fail_with(
		err,
		"try again, time only probes of probe.h or rust-perf-probe, or use --engine kernel",
		unsafe ? "thread %d of process %d stays in a system call that a stop would cut short, or that cannot be stopped"
		       : "thread %d of process %d cannot be stopped",
		unsafe ?: stubborn, remote->pid);
}

static bool ranges_hold(const address_ranges *ranges, uint64_t address)
{
	VEC_FOR (range, *ranges)
		if (address >= range->start && address < range->end)
			return true;
	return false;
}

static bool is_outside(const address_ranges *ranges, pid_t tid, uint64_t address,
		       uint64_t stack_pointer)
{
	struct signal_frames frames;

	if (ranges_hold(ranges, address))
		return false;
	find_signal_frames(tid, stack_pointer, &frames);
	for (size_t i = 0; i < frames.count; i++)
		if (ranges_hold(ranges, frames.items[i].address))
			return false;
	return true;
}

static bool is_stopped_outside(const address_ranges *ranges, const struct stopped_thread *thread)
{
	return is_outside(ranges, thread->tid, ADDRESS_OF(thread->registers),
			  STACK_POINTER_OF(thread->registers));
}

/* A thread that has children, or may be making one, must not be stopped alone: see
 * STOP_MAY_WAKE_OTHERS. */
static void look_at_all_stopped(struct remote *remote, const address_ranges *ranges,
				thread_samples *inside)
{
	stopped_threads threads = {0};

	if (threads_stop_all(remote, &threads, &(struct error){0}) != 0)
		return;
	VEC_FOR (thread, threads)
		for (size_t i = inside->count; i-- > 0;)
			if (inside->items[i].tid == thread->tid &&
			    is_stopped_outside(ranges, thread))
				VEC_REMOVE(*inside, i);
	threads_release_all(remote, &threads);
}

static bool has_parent(const thread_samples *samples)
{
	VEC_FOR (sample, *samples)
		if (sample->is_among_parents)
			return true;
	return false;
}

static bool has_left(struct remote *remote, const address_ranges *ranges,
		     struct thread_sample sample, bool spares_parents)
{
	struct stopped_thread thread;

	if (sample.is_gone)
		return true;
	if (!sample.is_running)
		return is_outside(ranges, sample.tid, sample.address, sample.stack_pointer);
	if ((sample.is_among_parents && spares_parents) ||
	    !thread_stop(remote, sample.tid, &thread))
		return false;

	bool result = is_stopped_outside(ranges, &thread);

	thread_release(remote, &thread);
	return result;
}

bool threads_have_left(struct remote *remote, const address_ranges *ranges)
{
	int64_t start_ns = monotonic_ns();
	thread_samples samples = {0};

	sample_threads(remote, &samples);

	bool has_several = samples.count > 1;

	while (samples.count > 0 && monotonic_ns() - start_ns < LEAVING_PATIENCE_NS) {
		for (size_t i = samples.count; i-- > 0;) {
			struct thread_sample *sample = &samples.items[i];

			/* It may have begun to wait since. */
			if (sample->is_running)
				*sample = sample_thread(remote, sample->tid);
			if (has_left(remote, ranges, *sample, has_several))
				VEC_REMOVE(samples, i);
			else
				sample->is_running = true;
		}
		if (has_parent(&samples) && monotonic_ns() - start_ns > PARENT_PATIENCE_NS)
			look_at_all_stopped(remote, ranges, &samples);
		if (samples.count > 0)
			sleep_ns(RETRY_PAUSE_NS);
	}

	bool result = samples.count == 0;

	VEC_FREE(samples);
	return result;
}

bool threads_read_filters(struct remote *remote, struct filters *filters)
{
	thread_samples samples = {0};
	bool is_whole = true;

	if (remote->has_foreign_filters)
		sample_threads(remote, &samples);
	VEC_FOR (sample, samples) {
		struct stopped_thread thread;

		if (sample_thread(remote, sample->tid).effect == STOP_IS_UNSAFE ||
		    !thread_stop(remote, sample->tid, &thread)) {
			is_whole &= proc_thread_has_left(sample->tid);
			continue;
		}
		is_whole &= filters_read(filters, thread.tid);
		thread_release(remote, &thread);
	}
	VEC_FREE(samples);
	return is_whole;
}
