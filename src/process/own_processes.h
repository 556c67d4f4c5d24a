/*
 * The processes that a service may hold, and that are never traced with it: rust_perf, its helpers,
 * and what reads its output. A reader's calls would feed on the output, and one that waits for
 * rust_perf while rust_perf waits for it would never go on.
 */
#pragma once

#include <sys/stat.h>

#include "process/proc.h"

struct own_processes {
	struct stat executable;
	pid_list ancestors;
	/* The pipes that our output flows through, as /proc names them. */
	string_list pipes;
	bool writes_to_terminal;
};

/* `output_path` is that of -o, or NULL. */
void own_processes_init(struct own_processes *own, const char *output_path);
void own_processes_free(struct own_processes *own);

bool is_our_ancestor(const struct own_processes *own, pid_t pid);
/* Any rust_perf, or a helper of one. */
bool runs_rust_perf(const struct own_processes *own, pid_t pid);
/* Whether it reads our output, or was started by a stage of our pipeline. */
bool is_downstream(const struct own_processes *own, pid_t pid);
/* For one that is: adds the pipes that it writes to. Returns whether any was new. */
bool own_processes_follow_pipes(struct own_processes *own, pid_t pid);
