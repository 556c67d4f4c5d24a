/*
 * A keeper is a child that acts for rust_perf when that cannot. It shares our descriptors, and has
 * a session and a name of its own, so that a signal which is meant for us does not reach it.
 */
#pragma once

#include <sys/types.h>

/* Runs after a raw clone, in which only system calls are safe. Every signal is blocked. */
typedef void keeper_work(void *context, pid_t tracer);

/* It is sent `death_signal` when the calling thread ends. Returns its id, or -1. */
pid_t keeper_start(const char *name, int death_signal, keeper_work *work, void *context);
/* Kills it and waits for it. Does nothing for 0 or -1. */
void keeper_stop(pid_t keeper);
