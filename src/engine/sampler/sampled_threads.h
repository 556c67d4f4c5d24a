/* Follows each thread through the kernel's records, and makes samples of them. */
#pragma once

#include "engine/sampler/blocked_stack.h"
#include "engine/sampler/perf_sources.h"
#include "process/address_spaces.h"
#include "stats/sample.h"

/* Set `sources` and `spaces.modules`, and the rest to zero. */
struct sampled_threads {
	const struct perf_sources *sources;
	struct address_spaces spaces;
	/* Sorted by tid. */
	VEC(struct sampled_thread) list;
	/* What was made since it was last taken. */
	struct sample_batch batch;
	struct sample_counts counts;
	/* Those whose events the kernel has taken away, as they ran a file that is protected. */
	VEC(struct dropped_process {
		pid_t pid;
		char name[16];
	}) dropped;
	bool has_seen_exec;
	/* We may not read the stack of some blocked thread. */
	bool was_refused;
	size_t next_to_read;
	char stack_room[BLOCKED_STACK_BYTES];
};

bool sampled_threads_has(const struct sampled_threads *threads, pid_t tid);
/* For a thread on which the latest source was opened. */
void sampled_threads_add(struct sampled_threads *threads, pid_t pid, pid_t tid, bool is_held);
struct dropped_process *sampled_threads_drop(struct sampled_threads *threads, pid_t pid,
					     int64_t time_ns);
/* The visitor for perf_rings_read, whose context is the threads. */
void sampled_threads_take(void *context, const struct perf_record *record);
/* Looks at some of the blocked threads whose stacks the kernel has not given us. */
void sampled_threads_read_blocked(struct sampled_threads *threads);
/* Ends all threads, as if at that time. */
void sampled_threads_end(struct sampled_threads *threads, uint64_t time_ns);
void sampled_threads_free(struct sampled_threads *threads);
