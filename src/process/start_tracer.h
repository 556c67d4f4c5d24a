/*
 * Follows launched threads with ptrace into programs that get no agent, and holds each of those
 * when libc has set it up and none of its own code has run. If we die, the kernel lets them go on.
 */
#pragma once

#include "base/user.h"
#include "process/remote/remote.h"

enum program_fate { PROGRAM_IS_LEFT, PROGRAM_IS_FOLLOWED, PROGRAM_IS_HELD };

struct start_handlers {
	/* After an exec. */
	enum program_fate (*judge_program)(void *context, pid_t pid);
	/* False if it has nothing to time. It is then followed, as it may be a launcher. */
	bool (*enter)(void *context, struct held_process *process);
	/* When a followed one has mapped code. It is then let go, to be attached to as it runs. */
	bool (*has_become_timed)(void *context, pid_t pid);
	/* Before an exec: whether the program would lose its privileges by being traced. */
	bool (*is_privileged)(void *context, const char *path);
	/* A process that may be a launcher is no longer followed, since it does what `reason` says.
	 */
	void (*tell_of_loss)(void *context, pid_t pid, const char *reason);
	void *context;
};

/* Set the first field, and `fd` to -1. */
struct start_tracer {
	struct start_handlers handlers;
	/* Readable when start_tracer_serve has work. */
	int fd;
	VEC(struct tracee) tracees;
};

/* Blocks SIGCHLD. Call it after the command was forked. */
void start_tracer_begin(struct start_tracer *tracer);
/* For a thread that is about to run a program, itself or in a child. False if ptrace is refused. */
bool start_tracer_expect(struct start_tracer *tracer, pid_t tid);
/* The same for one that has no agent, and so may be about to run a setuid program. */
bool start_tracer_await_exec(struct start_tracer *tracer, pid_t tid);
/* Does nothing unless that thread is traced. It may interrupt the thread's system call. */
void start_tracer_release(struct start_tracer *tracer, pid_t tid);
/* It leaves the status of our own child for launch_has_ended to collect. */
void start_tracer_serve(struct start_tracer *tracer);
/* Until that is done, the process of those threads cannot be attached to. */
bool start_tracer_is_letting_go(const struct start_tracer *tracer);
void start_tracer_free(struct start_tracer *tracer);
