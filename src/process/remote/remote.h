/* Another process's memory, read and written from outside. It needs the right to ptrace it. */
#pragma once

#include <sched.h>

#include "base/error.h"
#include "process/maps.h"

/* A process with one thread, which our main thread traces and keeps stopped. It needs no helper. */
struct held_process {
	pid_t pid;
	/* What it last passed to set_tid_address. */
	uint64_t id_address;
	/* A bit for each signal that it was about to take meanwhile, and must be sent again. */
	uint64_t lost_signals;
};

struct remote {
	pid_t pid;
	/* NULL unless it is. */
	struct held_process *held;
	/* It is of the program that was running when it was opened, and fails after an exec. */
	int memory_fd;
	/* As of the last remote_lock. */
	mapping_list mappings;
	/* It has seccomp filters that we do not share. */
	bool has_foreign_filters;
	/* One was read that lets the kernel resume a sleep with restart_syscall. */
	bool may_resume_sleeps;
	/* For the caller to set, from what its code calls. */
	bool may_cancel_threads;
	bool may_switch_stacks;
	/* Where a real-time thread of its own was running, which would not let us on. */
	cpu_set_t real_time_processors;
	/* We could not learn how long a thread had slept. */
	bool hides_sleep_times;
	/* Where they lie or can be put, once that is known. */
	uint64_t trampolines;
	/* For the caller to report and reset. */
	int64_t longest_pause_ns;
	size_t most_threads_paused;
	size_t unmended_calls;
};

/* Fails with the remedy. The descriptor is then -1. */
int remote_open(struct remote *remote, pid_t pid, struct error *err);
void remote_close(struct remote *remote);
/* False once it has ended, or runs another program. */
bool remote_is_current(const struct remote *remote);

/* Keeps other instances of rust_perf out, and fails if the process is not safe to touch. */
int remote_lock(struct remote *remote, struct error *err);
void remote_unlock(struct remote *remote);

bool remote_read(const struct remote *remote, uint64_t address, void *to, size_t size);
/* Also to code. What lies in one page is written whole or not at all, even if we are killed. */
bool remote_write(const struct remote *remote, uint64_t address, const void *from, size_t size);
/* For a write that failed. */
int fail_to_write_remote(const struct remote *remote, struct error *err);

/* For a thread that could not be stopped without harm. */
int fail_to_stop_remote(const struct remote *remote, pid_t tid, struct error *err);

/* Returns once no processor can still be running code that it fetched before. */
void remote_serialise(const struct remote *remote);
