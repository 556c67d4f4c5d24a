/*
 * What rust_perf and the runtime agree on when that is placed in a running process.
 */
#pragma once

#include <linux/filter.h>

#include "core/agent_memory.h"
#include "core/directory.h"

enum { MAX_INSTANCE_FILTERS = 64, MAX_INSTANCE_FILTER_STEPS = 2 * BPF_MAXINSNS };
/* Threads that take over the stack of an earlier one count once. */
enum { MAX_INSTANCE_THREADS = 4096 };

/*
 * A process may not be allowed to ask for its id. Its slot has this bit and libc's id of one of its
 * threads, until rust_perf puts the pid there by which it knows the process itself.
 */
#define UNCONFIRMED_PID (1U << 31)

/* The page that a fork wipes. */
struct identity_page {
	struct process_identity identity;
	/* How many of its threads are inside vfork. */
	uint32_t vforks;
	/* The runtime's own system calls that are under way, spread over cache lines by thread. */
	struct {
		uint32_t by_phase[2];
	} __attribute__((aligned(64))) calls[32];
};

/* rust_perf writes this after it has patched the process. */
struct guard_state {
	/* The runtime hears of each new filter, so it may make system calls. */
	uint8_t are_in;
	uint8_t have_failed;
	/* The run needs them at its hits. */
	uint8_t hits_make_calls;
	/* The program's code has a call of PR_SET_TSC. */
	uint8_t may_forbid_clock;
};

/* It lies at the entry point of the runtime's file. rust_perf fills in the second part. */
struct boot_record {
	const struct instance_handlers *handlers;
	/* Where the thunks of detours lead. */
	void (*find_object)(void);
	void (*iterate_phdr)(void);

	uint64_t directory;
	uint64_t instance;
	uint64_t shared;
	uint64_t view_bytes;
	/* A `struct identity_page`. */
	uint64_t identity;
	uint64_t page_bytes;
	/* 0 if there is none. */
	uint64_t vdso;
	/* From the thread pointer to where libc keeps the thread's id. */
	int64_t thread_id_offset;
	/* As the runtime has it. */
	int64_t rseq_offset;
	/* The function by which libc gives the address of errno, or 0. */
	uint64_t errno_location;
	uint32_t pid;
	uint32_t follows_children;
	struct guard_state guards;
	/* The process has seccomp filters of which these are not all. */
	uint32_t has_unknown_filters;
	uint32_t filter_count;
	uint32_t filter_starts[MAX_INSTANCE_FILTERS];
	struct sock_filter filter_steps[MAX_INSTANCE_FILTER_STEPS];
};
