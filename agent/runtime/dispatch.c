#include "agent/runtime/dispatch.h"

#include "agent/machine/stub.h"
#include "agent/runtime/known_pages.h"

DEFINE_SITE_HANDLER(on_idle_site, (void)0);
DEFINE_SITE_HANDLER(on_guard_hook, run_guard_hook(hook, registers));
DEFINE_SITE_HANDLER(on_memory_call, watch_memory(hook, registers));

site_handler *runtime_handler_for(const struct hook *hook)
{
	switch (hook->action) {
	case ACTION_PROBE:
		return probe_handler_for(&site_of(hook)->spec);
	case ACTION_TIME:
		return function_handler_for(hook);
	case ACTION_COUNT_ALLOCATION:
		return allocator_handler();
	case ACTION_TIME_SYSTEM_CALL:
		return system_call_handler();
	case ACTION_GUARD:
		return on_guard_hook;
	case ACTION_WATCH_MEMORY:
		return on_memory_call;
	default:
		return trace_handler_for(hook);
	}
}

/* The id of an area's first hook is 0 until all its hooks are in, so that they begin at one moment.
 */
static bool is_open(const struct hook *hook)
{
	const struct hook *first = (const void *)((const char *)hook - hook->offset);

	/* A guard before a call needs no other hook, and should miss nothing. */
	return !(LOAD_ONCE(hook->state) & HOOK_IS_IDLE) &&
	       (__atomic_load_n(&first->id, __ATOMIC_ACQUIRE) ||
		(hook->action == ACTION_GUARD && hook->guard == GUARD_BEFORE_CALL)) &&
	       runtime_is_ready(hook);
}

OUT_OF_LINE static void run_hook(const struct hook *hook, const uint64_t *registers)
{
	if (!is_open(hook))
		return;
	if (hook->action == ACTION_PROBE && site_of(hook)->spec.sort != SORT_PLAIN)
		HANDLE_FULLY(handle_any_future, hook, registers);
	else if (hook->action == ACTION_PROBE)
		HANDLE_FULLY(handle_any_probe, hook, registers);
	else if (hook->action == ACTION_TIME)
		HANDLE_FULLY(pass_any_function, hook, registers);
	else if (hook->action == ACTION_COUNT_ALLOCATION)
		handle_allocator(hook, registers);
	else if (hook->action == ACTION_TIME_SYSTEM_CALL)
		handle_system_call(hook, registers);
	else if (hook->action == ACTION_GUARD)
		run_guard_hook(hook, registers);
	else if (hook->action == ACTION_WATCH_MEMORY)
		watch_memory(hook, registers);
	else
		HANDLE_FULLY(trace_any_call, hook, registers);
}

SHARED void choose_handler(struct hook *hook, const uint64_t *registers)
{
	if (!is_open(hook))
		return;
	__sync_bool_compare_and_swap(&hook->handler, instance_handlers.on_first_hit,
				     runtime_handler_for(hook));
	run_hook(hook, registers);
}

/* The instance of an idle hook may have been left, so nothing of that is used. */
SHARED void run_with_guests(const struct hook *hook, const uint64_t *registers)
{
	run_hook(hook, registers);
	while ((hook = (const void *)__atomic_load_n(&hook->next_guest, __ATOMIC_ACQUIRE)))
		((__typeof__(run_hook) *)hook->handler)(hook, registers);
}

DEFINE_SITE_HANDLER(on_first_hit, choose_handler((struct hook *)hook, registers));
DEFINE_SITE_HANDLER(on_all_instances, run_with_guests(hook, registers));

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
	"jmp on_all_instances\n");
_Static_assert(X86_R15 == 0 && X86_RAX == 10 && X86_RDI == 14, "the order above");
#else
#define on_shared_no_op on_all_instances
#define on_shared_site on_all_instances
#endif

const struct instance_handlers instance_handlers = {
	on_first_hit,	on_idle_site,	     on_shared_no_op,
	on_shared_site, FIRST_HOOKS_HANDLER, (site_handler *)run_hook,
};
