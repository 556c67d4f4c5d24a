/*
 * The way in for a running process. rust_perf writes the runtime and the patches from outside, and
 * runs none of this: the first hit starts it.
 */
#include "agent/injected/injected.h"
#include "agent/injected/unwinding.h"
#include "agent/runtime/dispatch.h"

/* Any number of threads and signal handlers may be in here at once, and store the same. */
static void start(void)
{
	static bool has_started;

	if (__atomic_load_n(&has_started, __ATOMIC_ACQUIRE))
		return;
	runtime.shared = (struct shared_memory *)boot.shared;

	uint64_t file_bytes = runtime.shared->file_bytes;
	uint64_t usable_bytes = boot.view_bytes < file_bytes ? boot.view_bytes : file_bytes;

	__sync_bool_compare_and_swap(&runtime.view, 0,
				     boot.shared | usable_bytes / VIEW_UNIT_BYTES);
	runtime.identity = (struct process_identity *)boot.identity;
	runtime.directory = (struct directory *)boot.directory;
	runtime.instance = (uint8_t)boot.instance;
	runtime.page_bytes = boot.page_bytes;
	runtime.thread_offset = (uintptr_t)boot.thread_id_offset;
	runtime.rseq_offset = boot.rseq_offset;
	runtime.errno_location = (int *(*)(void))boot.errno_location;
	runtime.is_in_tracers_namespace = true;
	runtime.on_new_thread = put_id_in_slot;
	runtime_take_settings(runtime.shared, boot.vdso);
	sandbox_adopt(boot.filter_steps, boot.filter_starts, boot.filter_count);
	if (boot.has_unknown_filters)
		sandbox_forbid_all();
	__atomic_store_n(&has_started, true, __ATOMIC_RELEASE);
}

/* A hook that no other instance shares idles itself. rust_perf puts the code back. */
SLOW_PATH bool follow_tracer(const struct hook *hook)
{
	uint64_t known = __atomic_load_n(&runtime.identity->known_state, __ATOMIC_SEQ_CST);
	uint64_t tracer_state = LOAD_ONCE(*runtime.tracer_state);

	if (process_counts(tracer_state)) {
		if (guards_watch_hits())
			return guards_let_hit_count();
		compare_and_swap(&runtime.identity->known_state, known, tracer_state);
		return true;
	}
	__sync_bool_compare_and_swap(&((struct hook *)hook)->handler, runtime_handler_for(hook),
				     instance_handlers.on_idle_site);
	return false;
}

bool runtime_is_ready(const struct hook *hook)
{
	if (!is_protective(hook->action) &&
	    !LOAD_ONCE(((const struct shared_memory *)boot.shared)->has_begun))
		return false;
	start();
	return true;
}

void run_guard_hook(const struct hook *hook, const uint64_t *registers)
{
	if (guard_applies(hook, registers))
		run_guard(hook, registers);
}

struct boot_record boot = {
	.handlers = &instance_handlers,
	.find_object = (void (*)(void))detoured_find_object,
	.iterate_phdr = (void (*)(void))detoured_iterate_phdr,
};
