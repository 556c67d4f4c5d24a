/*
 * What rust_perf and the runtime agree on when that is placed in a running process.
 *
 * Each rust_perf that attaches has a seat: a copy of the runtime, and counts of its own. The first
 * to want a site patches it. Others add their hooks to the slot that follows its hook.
 */
#pragma once

#include <linux/filter.h>

#include "core/agent_memory.h"
#include "core/patch_file.h"

enum { MAX_SEATS = 8, MAX_SEAT_FILTERS = 64, MAX_SEAT_FILTER_STEPS = 2 * BPF_MAXINSNS };
/* Threads that take over the stack of an earlier one count once. */
enum { MAX_SEAT_THREADS = 4096 };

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
	/* Handlers. The last two serve a slot that several seats use. */
	void (*on_first_hit)(void);
	void (*on_idle_site)(void);
	void (*on_shared_no_op)(void);
	void (*on_shared_site)(void);
	/* The handler of an area's first hook. */
	void (*first_hooks_handler)(void);
	void (*run_hook)(struct hook *hook, const uint64_t *registers);
	/* Where the thunks of detours lead. */
	void (*find_object)(void);
	void (*iterate_phdr)(void);

	uint64_t shared;
	uint64_t view_bytes;
	/* A `struct identity_page`. */
	uint64_t identity;
	uint64_t page_bytes;
	/* 0 if there is none. */
	uint64_t vdso;
	/* From the thread pointer to where libc keeps the thread's id. */
	int64_t thread_id_offset;
	uint32_t pid;
	uint32_t follows_children;
	struct guard_state guards;
	/* The process has seccomp filters of which these are not all. */
	uint32_t has_unknown_filters;
	uint32_t filter_count;
	uint32_t filter_starts[MAX_SEAT_FILTERS];
	struct sock_filter filter_steps[MAX_SEAT_FILTER_STEPS];
};

enum semaphore_state { SEMAPHORE_DOWN, SEMAPHORE_RISING, SEMAPHORE_UP, SEMAPHORE_FALLING };

struct hook_slot {
	/* By seat: the first hook that is to run here, or 0. */
	uint64_t hooks[MAX_SEATS];
	/* For the hook before this slot: its seat's `run_hook`, and that seat's next at its site.
	 */
	uint64_t run;
	uint64_t next;
	/* A word that is 0 until all the hooks of its area are in, so that they begin at one
	 * moment. */
	uint64_t gate;

	/* The rest is for rust_perf. This is as in `struct hook_request`. */
	uint64_t wanted_address;
	uint32_t unit;
	uint8_t place;
	/* The code leads to the hook's stub. */
	uint8_t is_wired;
	/* Its handler runs all of `hooks`. */
	uint8_t is_shared;
	/* A change is noted before it is made, so that another rust_perf can tell if it was. */
	uint16_t semaphore_state;
	uint16_t semaphore_before;
};

SHARED struct hook_slot *slot_of_hook(const struct hook *hook)
{
	return (struct hook_slot *)((const char *)hook + hook_bytes(hook));
}
