/*
 * Stops a thread with ptrace so that it does not notice: a call that the stop interrupts is mended,
 * and a signal that arrives meanwhile is passed on. No stop's report is ever consumed, so the
 * kernel passes the signal on even if we are killed.
 */
#pragma once

#include "process/remote/cut_calls.h"
#include "process/remote/filters.h"

struct stopped_thread {
	pid_t tid;
	bool is_traced;
	/* It is about to take this one, or 0. */
	int signal;
	/* SIGSTOP or the like has stopped it, or is about to. */
	bool is_in_job_stop;
	registers registers;
	int64_t since_ns;
	struct call_memo memo;
	struct repeated_call repeated;
};

enum stop_kind { STOPPED_BY_US, STOPPED_AT_CALL, STOPPED_FOR_SIGNAL, STILL_RUNNING, NOT_STOPPED };

/* False if it has ended, would not stop, or must not be stopped just now. */
bool thread_stop(struct remote *remote, pid_t tid, struct stopped_thread *thread);
void thread_release(struct remote *remote, struct stopped_thread *thread);

/* The steps of thread_stop, for many threads at once. Set `tid` and `memo` first. */
bool thread_interrupt(struct stopped_thread *thread);
/* STILL_RUNNING at the deadline, which may have passed already. */
enum stop_kind thread_complete_stop(struct remote *remote, struct stopped_thread *thread,
				    int64_t deadline_ns);

/* For a thread that was let run: its next stop, as it is. It sets `signal`. */
enum stop_kind thread_await(struct stopped_thread *thread, int64_t deadline_ns);
/* Whether to wait on for it: not for long, unless it only lacks a processor. */
bool thread_will_stop(const struct stopped_thread *thread, int64_t since_ns);
/* Waits for that long. */
enum stop_kind thread_await_soon(struct stopped_thread *thread);
/* Lets a stopped thread run until it enters or leaves a system call. */
bool thread_run_to_call(struct remote *remote, struct stopped_thread *thread);

/* Adds the seccomp filters of all threads. False if some are unknown. */
bool threads_read_filters(struct remote *remote, struct filters *filters);

/* For a signal handler. An exec waits until the threads that it has killed are reaped. */
void stops_reap_the_dead(void);
/* For the end of a helper, with which the kernel lets go of all that it still traces. */
void stops_forget_all(void);
