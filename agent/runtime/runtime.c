#include "agent/runtime/runtime.h"

#include "agent/machine/stub.h"
#include "agent/runtime/hooks.agent.h"

struct runtime runtime = {.known_state = UINT64_MAX};

ALIGNS_STACK uint64_t runtime_read_clock(void)
{
	struct timespec now = {0};

	if (runtime.clock == CLOCK_BY_VDSO)
		runtime.vdso_clock_gettime(CLOCK_MONOTONIC, &now);
	else
		safe_syscall(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0, 0);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void runtime_take_settings(const struct shared_memory *shared, uintptr_t vdso)
{
	runtime.tracer_state = (const void *)&shared->tracer;
	runtime.file_bytes = shared->file_bytes;
	runtime.settings = shared->settings;
	runtime.toggles_callgrind = shared->toggles_callgrind;
	runtime.recording = shared->recording;
	runtime.clock = shared->clock == CLOCK_BY_VDSO && !vdso ? CLOCK_BY_SYSCALL : shared->clock;
	runtime.vdso_clock_gettime =
		(int (*)(clockid_t, struct timespec *))(vdso + shared->vdso_offset);
}

SHARED void abandon_block(struct hit *hit, struct series_block *block)
{
	for (uint32_t tier = 0; block->span_stack.depth > 1 && tier < DEEP_TIERS; tier++)
		frames_abandon(hit, deep_frames_in(hit, block, tier, false), frames_in_tier(tier));
	span_stack_abandon(hit, &block->span_stack, NULL);
}

void runtime_leave_thread(struct thread_state *thread)
{
	struct hit hit = {thread, .has_query = true};
	struct thread_slot *slot = thread->slot;

	/* Once the run is over, this would only bring emptied pages back. */
	if (!has_slot(thread) || !thread->block ||
	    !(LOAD_ONCE(runtime.shared->tracer) & FUTEX_TID_MASK))
		return;
	ring_close(thread);
	for (uint32_t page = 0; page < MAX_SPANS / SERIES_IN_A_PAGE; page++) {
		for (uint32_t i = 0; thread->block->pages[page] && i < SERIES_IN_A_PAGE; i++) {
			struct series_block *block =
				series_block(&hit, page * SERIES_IN_A_PAGE + i, false);

			if (block && block->span_stack.depth > 0)
				abandon_block(&hit, block);
		}
	}
	/* A signal handler from here on takes another slot. */
	thread->generation = THREAD_HAS_LEFT;
	COMPILER_BARRIER();
	slot->left_by = 0;
	__atomic_store_n(&slot->process, 0, __ATOMIC_RELEASE);
}
