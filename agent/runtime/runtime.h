/*
 * The hit path: what runs inside the program at a patched site. It uses no libc, no lock and no
 * vector register, and may be entered from a signal handler at any point of itself.
 *
 * It takes under 1 KB of the program's stack, with the stub's frame and the red zone. So a function
 * with a large frame, such as one that holds a label, calls little.
 */
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>

#include "agent/runtime/sandbox.h"
#include "core/agent_memory.h"
#include "core/directory.h"
#include "core/machine.h"

enum { VIEW_SIZE_MASK = 0xfff };

/* In place of SLOW_PATH, whose frame is twice as large, where the caller saves all registers
 * anyway. */
#define OUT_OF_LINE __attribute__((noinline))

/* Leaves the caller's frame first. gcc does that unasked. The two must have the same parameters. */
#if __has_attribute(musttail) && defined(__clang__)
#define TAIL_CALL __attribute__((musttail)) return
#else
#define TAIL_CALL return
#endif

/* What a stub calls. Its arguments are the machine's own affair: see DEFINE_SITE_HANDLER. */
typedef void site_handler(void);

struct thread_state;

struct runtime {
	struct shared_memory *shared;
	/* The largest mapping of it: its address, and its size in VIEW_UNIT_BYTES. */
	uintptr_t view;
	uint64_t file_bytes;
	/* The shared `tracer` and `sheddings`; or zeros, once this process may not be timed. */
	const uint64_t *tracer_state;
	/* What that was when it was last acted on. */
	uint64_t known_state;
	size_t page_bytes;
	/* From the thread pointer to a `struct thread_state` in TLS; without TLS, to libc's id. */
	uintptr_t thread_offset;
	/* From there to glibc's `struct rseq`; or 0, if no page is to be read by a load. */
	intptr_t rseq_offset;
	/* libc's, or NULL. */
	int *(*errno_location)(void);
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
	/* For a state that is SHARED_IN_TURN: makes it the caller's. False if that needs a new
	 * slot. */
	bool (*find_owner)(struct thread_state *thread);
	/* Some state is SHARED_AT_ONCE, so every hit goes to follow_tracer. */
	bool has_concurrent_child;
	struct directory *directory;
	uint8_t instance;
};

/* There is one for each process, because a stub has no other place to find it. */
extern struct runtime runtime __attribute__((visibility("hidden")));

SHARED bool tracer_is_there(void)
{
	return LIKELY(LOAD_ONCE(*runtime.tracer_state) & FUTEX_TID_MASK);
}

SHARED bool nothing_is_new(void)
{
#ifdef INJECTED
	return LIKELY(LOAD_ONCE(*runtime.tracer_state) == LOAD_ONCE(runtime.identity->known_state));
#else
	return LIKELY(LOAD_ONCE(*runtime.tracer_state) == LOAD_ONCE(runtime.known_state));
#endif
}

/* Takes out the hooks that are no longer wanted. Returns whether this one is left. */
SLOW_PATH bool follow_tracer(const struct hook *hook);

/* False if the hit does not count. It comes before the clock is read, which may be forbidden. */
SHARED bool is_timing(const struct hook *hook)
{
	return nothing_is_new() || follow_tracer(hook);
}

/* For the clocks that are not the processor's. */
uint64_t runtime_read_clock(void);

/* In the clock's own unit. */
SHARED uint64_t runtime_now(void)
{
	return runtime.clock == CLOCK_BY_TICKS ? read_ticks() : runtime_read_clock();
}

/* `vdso` is its address, or 0. */
void runtime_take_settings(const struct shared_memory *shared, uintptr_t vdso);

site_handler *runtime_handler_for(const struct hook *hook);
/* The same for those of probes, and of timed functions. */
site_handler *probe_handler_for(const struct site_spec *spec);
site_handler *future_handler_for(const struct site_spec *spec);
site_handler *function_handler_for(const struct hook *hook);
site_handler *trace_handler_for(const struct hook *hook);
site_handler *allocator_handler(void);
site_handler *system_call_handler(void);

/* What those handlers do, for any hook of their kind. HANDLE_FULLY calls all but the last two. */
OUT_OF_LINE void handle_any_probe(const struct hook *hook, const uint64_t *registers,
				  struct thread_state *thread);
OUT_OF_LINE void handle_any_future(const struct hook *hook, const uint64_t *registers,
				   struct thread_state *thread);
OUT_OF_LINE void pass_any_function(const struct hook *hook, const uint64_t *registers,
				   struct thread_state *thread);
OUT_OF_LINE void trace_any_call(const struct hook *hook, const uint64_t *registers,
				struct thread_state *thread);
OUT_OF_LINE void handle_system_call(const struct hook *hook, const uint64_t *registers);
OUT_OF_LINE void handle_allocator(const struct hook *hook, const uint64_t *registers);

/* Both of these questions can lead deep, so they come before the handler's large frame. */
#define HANDLE_FULLY(handler, hook, registers) \
	(is_timing(hook) ? handler(hook, registers, own_thread()) : (void)0)

/* The thread is about to go on further up its stack, and leave the calls below this address. */
void trace_unwinding(uintptr_t stack_pointer);

/* Ends the timing in this process for good, and takes the patches out. */
void runtime_withdraw(void);

/* Abandons the open spans of a thread that is ending or gone, and frees its slot. */
void runtime_leave_thread(struct thread_state *thread);

SHARED uint64_t system_call_argument(const uint64_t *registers, size_t index)
{
	static const uint8_t numbers[] = {SYSTEM_CALL_ARGUMENTS};

	return registers[numbers[index]];
}
