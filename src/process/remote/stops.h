/*
 * Stops threads with ptrace so that they do not notice: a call that the stop interrupts is made
 * again, and a signal that arrives meanwhile is passed on. No stop's report is ever consumed, so
 * the kernel passes the signal on even if we are killed.
 */
#pragma once

#include "process/remote/filters.h"
#include "process/remote/registers.h"

struct stopped_thread {
	pid_t tid;
	/* It is about to take this one, or 0. */
	int signal;
	registers registers;
	int64_t since_ns;
	struct call_memo memo;
};

enum stop_kind { STOPPED_BY_US, STOPPED_AT_CALL, STOPPED_FOR_SIGNAL, NOT_STOPPED };

/* False if it has ended, or would not stop. */
bool thread_stop(struct remote *remote, pid_t tid, struct stopped_thread *thread);
/* For a thread that was let run: waits for its next stop, and sets `signal`. */
enum stop_kind thread_await(struct stopped_thread *thread);
void thread_release(struct remote *remote, struct stopped_thread *thread);

typedef VEC(struct stopped_thread) stopped_threads;

/* Waits up to a second for a moment at which it is safe to stop each thread, and stops them all. */
int threads_stop_all(struct remote *remote, stopped_threads *threads, struct error *err);
void threads_release_all(struct remote *remote, stopped_threads *threads);

struct address_range {
	uint64_t start;
	uint64_t end;
};

typedef VEC(struct address_range) address_ranges;

/*
 * Waits until each thread has been seen outside the ranges, with no signal handler that returns
 * into them. It stops only threads that never wait: one at a time, or all at once if the process
 * makes children. False if that takes too long.
 */
bool threads_have_left(struct remote *remote, const address_ranges *ranges);

/* Adds the seccomp filters of all threads. False if some are unknown. */
bool threads_read_filters(struct remote *remote, struct filters *filters);

/* For a signal handler. An exec waits until the threads that it has killed are reaped. */
void stops_reap_the_dead(void);
