/* The way into processes that have no agent: it finds them, enters them, and leaves them again. */
#pragma once

#include "engine/injected/tracees.h"

struct injector;

struct injector *injector_new(struct patching *patching);
/* It leaves the processes first. */
void injector_free(struct injector *injector);

/* Enters the processes that are running, and ends the set-up. */
int injector_attach(struct injector *injector, struct error *err);
/* For a launched program that is about to begin. Returns whether it has anything to time. */
bool injector_enter(struct injector *injector, struct held_process *held);
/* For one that had not, and has mapped more code. If it has now, the next scan attaches to it. */
bool injector_look_at(struct injector *injector, pid_t pid);

/* Readable when injector_serve has work. That returns when to call it at the latest. */
int injector_fd(const struct injector *injector);
int64_t injector_serve(struct injector *injector);
/* Brings the processes that it knows up to date with the table. */
void injector_apply(struct injector *injector);
/* Settles the accounts of the processes and threads that have ended. */
void injector_reap(struct injector *injector);
/* The counting must have stopped. */
void injector_stop(struct injector *injector);
/* Appends those that have patches. */
void injector_list_processes(const struct injector *injector, process_ids *pids);
