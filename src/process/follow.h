/* Keeps a target's list of processes up to date as they come and go. */
#pragma once

#include "process/target.h"

/* Reads all of /proc: adds the processes that belong, and drops those that are gone. */
void follow_scan(struct target *target);
/* The same, without another look at those that it knows. */
void follow_scan_for_new_processes(struct target *target);
/* NULL if it is not one of the target's. */
struct process *follow_find(const struct target *target, pid_t pid);
/* Adds a process that is known to belong, without reading anything. */
struct process *follow_add(struct target *target, pid_t pid);

void follow_fork(struct target *target, pid_t pid, pid_t parent);

/* What the kernel saw of the exec of a process that it follows. */
struct exec_report {
	/* It seems to be a match for -n NAME. */
	bool has_the_name;
	/* A thread other than the main one called it. */
	bool has_new_leader;
	uint64_t real_inode;
	const char *path;
};

/*
 * For any process: an exec is how a later match appears. `event` may be NULL. Returns whether the
 * process is the target's.
 */
bool follow_exec(struct target *target, pid_t pid, const struct exec_report *event);

/* What the kernel saw of a process that is new in the cgroup, and no child of a followed one. */
struct join_report {
	/* Else its parent is in the cgroup and was left out, so it is ours to decide. */
	bool is_followed;
	pid_t parent;
	uint64_t real_inode;
};

/* `pid` is 0 for one of another PID namespace. Returns whether the process is the target's. */
bool follow_join(struct target *target, pid_t pid, const struct join_report *event);
/* For its main thread, and for any thread after that one. */
void follow_lost_thread(struct target *target, pid_t pid, pid_t tid);
/* Moves it to `departed`. `signal` is the one that ended it, or 0. */
void follow_exit(struct target *target, pid_t pid, int signal);
void follow_forget_departed(struct target *target);

/* Looks again at what is due, and returns when to call it next. */
int64_t follow_look_again(struct target *target);
/* For the end of a run: looks at every process, so that no library goes unnoticed. */
void follow_look_last(struct target *target);
