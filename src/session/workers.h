/*
 * A pid file names a server's master, and -p covers that alone. This tells the user when the work
 * is done by its children.
 */
#pragma once

#include "engine/engine.h"

struct watched_process {
	pid_t pid;
	/* At the start of the run, and at the last look. */
	int64_t first_cpu_ns;
	int64_t last_cpu_ns;
	uint64_t first_reaped_faults;
};

struct worker_watch {
	struct target *target;
	/* NULL for a run that only samples. */
	const struct span_request *request;
	/* Those of -p, and the descendants that would have counted. Both are sorted by pid. */
	VEC(struct watched_process) masters, workers;
	/* Some worker runs a program that no master does. */
	bool has_other_program;
	/* By a hash of its inode: what is known of a program. */
	struct int_map programs;
	int64_t began_ns;
	/* NEVER once there is no more to say. */
	int64_t due_ns;
};

void worker_watch_begin(struct worker_watch *watch, struct target *target,
			const struct span_request *request);
/* Does nothing before `due_ns`, unless it is the last look. It warns once. */
void worker_watch_look(struct worker_watch *watch, struct engine *engine, bool is_last);
void worker_watch_free(struct worker_watch *watch);

/* For a target that lacks the spans: replaces the remedy if its descendants have them. */
void point_at_workers(struct target *target, const struct span_request *request, struct error *err);
