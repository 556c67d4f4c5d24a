/*
 * The way in for a running process. rust_perf writes the runtime and the patches from outside, and
 * runs none of this: the first hit starts it.
 */
#include "agent/injected/injected.h"
#include "agent/injected/unwinding.h"
#include "agent/machine/stub.h"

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
	runtime.page_bytes = boot.page_bytes;
	runtime.thread_offset = (uintptr_t)boot.thread_id_offset;
	runtime.is_in_tracers_namespace = true;
	runtime.on_new_thread = put_id_in_slot;
	runtime_take_settings(runtime.shared, boot.vdso);
	sandbox_adopt(boot.filter_steps, boot.filter_starts, boot.filter_count);
	if (boot.has_unknown_filters)
		sandbox_forbid_all();
	__atomic_store_n(&has_started, true, __ATOMIC_RELEASE);
}

DEFINE_SITE_HANDLER(on_vacant_site, (void)0);

/* A hook that no other seat shares idles itself. rust_perf puts the code back. */
SLOW_PATH bool take_news(const struct hook *hook)
{
	uint64_t known = __atomic_load_n(&runtime.identity->known_news, __ATOMIC_SEQ_CST);
	uint64_t news = LOAD_ONCE(*runtime.news);

	if (process_counts(news)) {
		if (guards_watch_hits())
			return guards_let_hit_count();
		compare_and_swap(&runtime.identity->known_news, known, news);
		return true;
	}
	__sync_bool_compare_and_swap(&((struct hook *)hook)->handler, runtime_handler_for(hook),
				     on_vacant_site);
	return false;
}

static bool is_open(const struct hook *hook)
{
	/* It needs no other hook, and should miss nothing. */
	if (hook->kind == HOOK_GUARD && hook->guard == GUARD_BEFORE_CALL)
		return true;
	return __atomic_load_n((const uint32_t *)slot_of_hook(hook)->gate, __ATOMIC_ACQUIRE) &&
	       (hook->kind == HOOK_GUARD ||
		LOAD_ONCE(((const struct shared_memory *)boot.shared)->has_begun));
}

DEFINE_SITE_HANDLER(on_guard_hook, if (guard_applies(hook, registers)) run_guard(hook, registers));

OUT_OF_LINE static void run_hook(struct hook *hook, const uint64_t *registers)
{
	if (hook->is_idle || !is_open(hook))
		return;
	start();
	if (hook->kind == HOOK_PROBE && site_of(hook)->spec.sort != SORT_PLAIN)
		HANDLE_FULLY(handle_any_future, hook, registers);
	else if (hook->kind == HOOK_PROBE)
		HANDLE_FULLY(handle_any_probe, hook, registers);
	else if (hook->kind == HOOK_ALLOCATOR)
		handle_allocator(hook, registers);
	else if (hook->kind != HOOK_GUARD)
		HANDLE_FULLY(pass_any_function, hook, registers);
	else if (guard_applies(hook, registers))
		run_guard(hook, registers);
}

SHARED void choose_handler(struct hook *hook, const uint64_t *registers)
{
	if (!is_open(hook))
		return;
	start();
	__sync_bool_compare_and_swap(&hook->handler, boot.on_first_hit,
				     hook->kind == HOOK_GUARD ? on_guard_hook
							      : runtime_handler_for(hook));
	run_hook(hook, registers);
}

/* It uses nothing of its own seat, which may have been left. */
SHARED void run_all_seats(const struct hook *host, const uint64_t *registers)
{
	for (size_t seat = 0; seat < MAX_SEATS; seat++) {
		uint64_t hook = __atomic_load_n(&slot_of_hook(host)->hooks[seat], __ATOMIC_ACQUIRE);

		for (; hook; hook = slot_of_hook((void *)hook)->next)
			((__typeof__(boot.run_hook))slot_of_hook((void *)hook)->run)((void *)hook,
										     registers);
	}
}

DEFINE_SITE_HANDLER(on_first_hit, choose_handler((struct hook *)hook, registers));
DEFINE_SITE_HANDLER(on_all_seats, run_all_seats(hook, registers));

#ifdef __x86_64__
/* A stub stores the registers that its own hook needs, and %rax if it keeps the flags there. */
site_handler on_shared_no_op;
site_handler on_shared_site;

ASSEMBLY_FUNCTION("on_shared_no_op",
		  HANDLER_UNWIND_RULES "mov %rax, 8 + 8 * 10(%rsp)\njmp on_shared_site\n");
ASSEMBLY_FUNCTION(
	"on_shared_site", HANDLER_UNWIND_RULES
	".set at, 8\n"
	".irp name, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi\n"
	".ifnc \\name, rax\nmov %\\name, at(%rsp)\n.endif\n.set at, at + 8\n.endr\n"
	"jmp on_all_seats\n");
_Static_assert(X86_R15 == 0 && X86_RAX == 10 && X86_RDI == 14, "the order above");
#endif

struct boot_record boot = {
	.on_first_hit = on_first_hit,
	.on_idle_site = on_vacant_site,
#ifdef __x86_64__
	.on_shared_no_op = on_shared_no_op,
	.on_shared_site = on_shared_site,
#else
	.on_shared_no_op = on_all_seats,
	.on_shared_site = on_all_seats,
#endif
	.first_hooks_handler = FIRST_HOOKS_HANDLER,
	.run_hook = (__typeof__(boot.run_hook))run_hook,
	.find_object = (void (*)(void))detoured_find_object,
	.iterate_phdr = (void (*)(void))detoured_iterate_phdr,
};
