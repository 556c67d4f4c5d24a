/* Keeps a target's list of processes up to date as they come and go. */
#pragma once

#include "target/target.h"

/* Reads all of /proc: adds the processes that belong, and drops those that are gone. */
void follow_scan(struct target *target);
/* NULL if it is not one of the target's. */
struct process *follow_find(const struct target *target, pid_t pid);
/* Adds a process that is known to belong, without reading anything. */
struct process *follow_add(struct target *target, pid_t pid);

void follow_fork(struct target *target, pid_t pid, pid_t parent);
/* For any process: an exec is how a later match appears. */
void follow_exec(struct target *target, pid_t pid);
void follow_exit(struct target *target, pid_t pid);

/* Looks again at what is due, and returns when to call it next. */
int64_t follow_look_again(struct target *target);
