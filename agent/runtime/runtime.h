/*
 * The hit path: what runs inside the program at a patched site. It uses no libc, no lock and no
 * vector register, and may be entered from a signal handler at any point of itself.
 */
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>

#include "agent/runtime/sandbox.h"
#include "core/agent_memory.h"
#include "core/machine.h"

/* Lies in a page that the kernel wipes in the child of a fork, however the fork is made. */
struct process_identity {
	/* Its slot's number; 0 until the first hit. */
	uint32_t number;
	uint32_t pid;
	/* Differs from that of the process that this one was forked from. */
	uint64_t generation;
	/* Held while code is changed. A child must not inherit it held. */
	uint32_t patch_lock;
};

enum { VIEW_SIZE_MASK = 0xfff, UNWIND_RULE_WORDS = 24 };

struct runtime {
	struct shared_memory *shared;
	/* The largest mapping of it: its address, and its size in VIEW_UNIT_BYTES. */
	uintptr_t view;
	uint64_t file_bytes;
	/* 0 once rust_perf has gone, or this process may not be timed any more. */
	const uint32_t *tracer;
	size_t page_bytes;
	/* From the thread pointer to a `struct thread_state` in TLS, or 0 for none. */
	uintptr_t thread_offset;
	struct process_identity *identity;
	enum clock_kind clock;
	int (*vdso_clock_gettime)(clockid_t clock, struct timespec *now);
	struct hit_settings settings;
	struct recording_settings recording;
	bool toggles_callgrind;
	bool is_in_tracers_namespace;
	uint64_t generations;
	/* If set, called when a thread takes a slot, so that runtime_leave_thread will run. */
	void (*on_new_thread)(void);
};

/* There is one for each process, because a stub has no other place to find it. */
extern struct runtime runtime __attribute__((visibility("hidden")));

SHARED bool tracer_is_there(void)
{
	return LIKELY(LOAD_ONCE(*runtime.tracer) & FUTEX_TID_MASK);
}

/* In the clock's own unit. */
SHARED uint64_t runtime_now(void)
{
	struct timespec now = {0};

	if (runtime.clock == CLOCK_BY_TICKS)
		return read_ticks();
	if (runtime.clock == CLOCK_BY_VDSO)
		runtime.vdso_clock_gettime(CLOCK_MONOTONIC, &now);
	else
		safe_syscall(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0, 0);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* What a stub calls. Its arguments are the machine's own affair: see DEFINE_SITE_HANDLER. */
typedef void site_handler(void);

struct patched_site {
	site_handler *handler;
	/* The next one at the same address. */
	struct patched_site *next;
	unsigned char *address;
	struct patch_area *area;
	/* Raised by us, or NULL. */
	uint16_t *semaphore;
	struct site_spec spec;
	/* Those of its stub, as an unwinder finds them behind PT_GNU_EH_FRAME. */
	uint32_t unwind_rules[UNWIND_RULE_WORDS];
};

/* The handler for a site whose `spec` and `next` are set. */
site_handler *runtime_handler_for(const struct patched_site *site);

/* Ends the timing in this process for good, and takes the patches out. */
void runtime_withdraw(void);
struct thread_state;

/* Abandons the open spans of a thread that is ending or gone, and frees its slot. */
void runtime_leave_thread(struct thread_state *thread);
