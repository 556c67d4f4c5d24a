/* What a thread is doing, and so what a stop would do to it, seen without a stop. */
#pragma once

#include "process/remote/remote.h"

/* From the least harm to the most. */
enum stop_effect {
	/* It waits in a call that the kernel resumes. */
	STOP_GOES_UNNOTICED,
	STOP_DELAYS_WORK,
	/* The call is made again, so a time-out that it may have begins anew. */
	STOP_RESTARTS_CALL,
	/*
	 * While it is traced, a child's end sends a SIGCHLD that the kernel would have dropped.
	 * That goes to another thread, whose call may fail.
	 */
	STOP_MAY_WAKE_OTHERS,
	/* The call would return early, or the stop would be long in coming. */
	STOP_IS_UNSAFE,
};

struct thread_sample {
	pid_t tid;
	enum stop_effect effect;
	bool is_gone;
	/* Its process leaves SIGCHLD alone, and has or had children; it has some itself. */
	bool is_among_parents;
	bool is_parent;
	/* If so, the rest is unknown. */
	bool is_running;
	/* -1 outside a system call. */
	long call;
	uint64_t arguments[6];
	uint64_t stack_pointer;
	uint64_t address;
};

typedef VEC(struct thread_sample) thread_samples;

/* Only what is in /proc/TID/syscall. */
struct thread_sample sample_call(pid_t tid);
struct thread_sample sample_thread(const struct remote *remote, pid_t tid);
/* Replaces the list's. Those that are running get a few more chances to be seen waiting. */
void sample_threads(const struct remote *remote, thread_samples *samples);

/* Whether the kernel would resume that call with restart_syscall, for the time that is left. */
bool is_timed_sleep(const struct thread_sample *sample);
/* Whether it waits in a call that any signal may fail, even one with no handler. */
bool fails_if_woken(const struct thread_sample *sample);

/* Whether to give up waiting for a safe moment. On a busy machine a second may hold few looks. */
bool has_waited_enough(int64_t since_ns, size_t looks);
