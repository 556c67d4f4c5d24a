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
#include "process/proc.h"
#include "process/remote/helper.h"

/* For a thread that only lacks a processor. */
#define RUNNABLE_PATIENCE_NS (5 * NS_PER_SECOND)

enum { MOST_SEIZED = 32768, CALL_STOP = SIGTRAP | 0x80 };

/* Since the last time that all were released. */
static volatile pid_t seized[MOST_SEIZED];
static volatile size_t seized_count;
static size_t traced_count;

static bool has_ended(const siginfo_t *report)
{
	return report->si_pid && report->si_code != CLD_TRAPPED && report->si_code != CLD_STOPPED;
}

static bool reap_if_dead(pid_t tid)
{
	siginfo_t report = {0};

	return waitid(P_PID, (id_t)tid, &report, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
	       has_ended(&report) &&
	       waitid(P_PID, (id_t)tid, &report, WEXITED | WNOHANG | __WALL) == 0;
}

static void reap_all(void)
{
	for (size_t i = 0; i < seized_count; i++)
		reap_if_dead(seized[i]);
}

/* To ask for thousands would take until the next tick. An exec kills all, so a few will tell. */
void stops_reap_the_dead(void)
{
	enum { SAMPLED = 8 };
	static size_t next;
	bool has_dead = false;

	for (size_t i = 0; i < MIN(SAMPLED, seized_count); i++)
		has_dead |= reap_if_dead(seized[next++ % seized_count]);
	if (has_dead)
		reap_all();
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

static bool seize(struct stopped_thread *thread)
{
	if (seized_count == MOST_SEIZED)
		return false;
	if (traced_count++ == 0)
		hurry(true);
	thread->is_traced = true;
	seized[seized_count] = thread->tid;
	seized_count++;
	return ptrace(PTRACE_SEIZE, thread->tid, 0, PTRACE_O_TRACESYSGOOD) == 0;
}

bool thread_interrupt(struct stopped_thread *thread)
{
	thread->since_ns = monotonic_ns();
	return (thread->is_traced || seize(thread)) &&
	       ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) == 0;
}

enum stop_kind thread_await(struct stopped_thread *thread, int64_t deadline_ns)
{
	siginfo_t report = {0};

	/* The helper's timer ends each wait. A main thread that has left is never reported. */
	while (waitid(P_PID, (id_t)thread->tid, &report,
		      WSTOPPED | WEXITED | WNOWAIT | __WALL |
			      (monotonic_ns() < deadline_ns ? 0 : WNOHANG)) != 0)
		if (errno != EINTR || proc_thread_has_left(thread->tid))
			return NOT_STOPPED;
	if (!report.si_pid)
		return STILL_RUNNING;
	if (has_ended(&report))
		return NOT_STOPPED;

	int number = report.si_status & 0xff;
	bool is_event = report.si_status >> 8 == PTRACE_EVENT_STOP;

	thread->is_in_job_stop = number == SIGSTOP || (is_event && number != SIGTRAP);
	thread->signal = is_event || number == CALL_STOP ? 0 : number;
	if (is_event)
		return STOPPED_BY_US;
	return thread->signal ? STOPPED_FOR_SIGNAL : STOPPED_AT_CALL;
}

enum stop_kind thread_complete_stop(struct remote *remote, struct stopped_thread *thread,
				    int64_t deadline_ns)
{
	enum stop_kind kind;

	/* A call can be mended only further on, where the kernel looks for signals. */
	while ((kind = thread_await(thread, deadline_ns)) == STOPPED_AT_CALL)
		if (ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) != 0 ||
		    ptrace(PTRACE_CONT, thread->tid, 0, 0) != 0)
			return NOT_STOPPED;
	if (kind >= STILL_RUNNING)
		return kind;
	if (!registers_read(thread->tid, &thread->registers))
		return NOT_STOPPED;
	if (!thread->is_in_job_stop)
		thread->repeated =
			mend_call(remote, thread->tid, &thread->registers, &thread->memo);
	return kind;
}

bool thread_will_stop(const struct stopped_thread *thread, int64_t since_ns)
{
	struct proc_status status;

	return monotonic_ns() < helper_deadline_ns(since_ns) ||
	       (monotonic_ns() - since_ns < RUNNABLE_PATIENCE_NS &&
		proc_read_thread_status(thread->tid, &status) && strchr("Rt", status.state));
}

enum stop_kind thread_await_soon(struct stopped_thread *thread)
{
	int64_t start_ns = monotonic_ns();
	enum stop_kind kind;

	do
		kind = thread_await(thread, monotonic_ns() + NS_PER_MS);
	while (kind == STILL_RUNNING && thread_will_stop(thread, start_ns));
	return kind;
}

bool thread_stop(struct remote *remote, pid_t tid, struct stopped_thread *thread)
{
	enum stop_kind kind = NOT_STOPPED;

	*thread = (struct stopped_thread){.tid = tid};
	if (remote->held)
		return registers_read(tid, &thread->registers);
	thread->memo = note_call(remote, tid);
	if (thread->memo.sample.effect != STOP_IS_UNSAFE && thread_interrupt(thread) &&
	    thread_await_soon(thread) < STILL_RUNNING)
		kind = thread_complete_stop(remote, thread, 0);
	/* Until now it was waiting for a processor, as it would have anyway. */
	thread->since_ns = monotonic_ns();
	if (kind >= STILL_RUNNING)
		thread_release(remote, thread);
	return kind < STILL_RUNNING;
}

static bool resume(struct remote *remote, struct stopped_thread *thread,
		   enum __ptrace_request request)
{
	shorten_time_out(remote, thread->tid, &thread->registers, &thread->repeated);
	thread->repeated = (struct repeated_call){0};
	if (ptrace(request, thread->tid, 0, thread->signal) != 0)
		return false;

	int64_t since_ns = TAKE_LEAVING(thread->since_ns, monotonic_ns());

	remote->longest_pause_ns = MAX(remote->longest_pause_ns, thread->since_ns - since_ns);
	remote->most_threads_paused = MAX(remote->most_threads_paused, 1);
	return true;
}

bool thread_run_to_call(struct remote *remote, struct stopped_thread *thread)
{
	return resume(remote, thread, PTRACE_SYSCALL);
}

void stops_forget_all(void)
{
	reap_all();
	seized_count = traced_count = 0;
	hurry(false);
}

void thread_release(struct remote *remote, struct stopped_thread *thread)
{
	if (remote->held && thread->signal)
		remote->held->lost_signals |= 1ULL << (thread->signal - 1);
	if (!TAKE_LEAVING(thread->is_traced, false))
		return;
	resume(remote, thread, PTRACE_DETACH);
	if (--traced_count == 0)
		stops_forget_all();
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
