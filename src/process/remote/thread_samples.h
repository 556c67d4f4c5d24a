/* What a thread is doing, and so what a stop would do to it, seen without a stop. */
#pragma once

#include "process/remote/call_forms.h"
#include "process/remote/remote.h"

struct thread_sample {
	pid_t tid;
	enum stop_effect effect;
	/* Also one of io_uring's, which never runs the program's code and cannot be stopped. */
	bool is_gone;
	/* Its process leaves SIGCHLD alone, and has or had children; it has some itself. */
	bool is_among_parents;
	bool is_parent;
	/* If so, the rest is unknown. */
	bool is_running;
	struct system_call call;
	uint64_t stack_pointer;
	uint64_t address;
};

typedef VEC(struct thread_sample) thread_samples;

/* Only what is in /proc/TID/syscall. */
struct thread_sample sample_call(pid_t tid);
struct thread_sample sample_thread(const struct remote *remote, pid_t tid);
/* Replaces the list's. Those that are running get a few more chances to be seen waiting. */
void sample_threads(const struct remote *remote, thread_samples *samples);
/* The same, but only one if there is one that waits and has no children, and would not notice. */
void sample_until_idle_thread(const struct remote *remote, size_t first, thread_samples *samples);

/* What a stop would erase of a thread's call. */
struct call_memo {
	struct thread_sample sample;
	/* No earlier than the call began. 0 if that is unknown, or does not matter. */
	int64_t began_ns;
	/* How often it had begun to wait, or -1 if that does not matter. */
	long waits;
};

/* For the last moment before a stop, which must not be made if the sample says that it is unsafe.
 */
struct call_memo note_call(struct remote *remote, pid_t tid);
/* For a stopped thread that is on its way out of a call at that address. */
bool is_noted_call(const struct call_memo *memo, long number, uint64_t address);
