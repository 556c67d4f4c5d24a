#include "agent/calls/call_hooks.h"

#include <errno.h>
#include <execinfo.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <unwind.h>

#include "agent/calls/calls.h"
#include "agent/machine/stub.h"
#include "agent/runtime/segments.h"
#include "core/agent_rings.h"

/* Null in a program that does not start with libgcc_s. */
#pragma weak _Unwind_Backtrace
#pragma weak _Unwind_GetCFA
#pragma weak _Unwind_GetIP
#pragma weak _Unwind_SetIP

/* By symbol: fortified headers would make both the checked one, which aborts at a switch of stacks.
 */
void plain_longjmp(jmp_buf buffer, int value) __asm__("longjmp") __attribute__((noreturn));
void checked_longjmp(jmp_buf buffer, int value) __asm__("__longjmp_chk") __attribute__((noreturn));

/* A personality routine calls this just before it resumes in a landing pad. */
static void hooked_set_ip(struct _Unwind_Context *context, _Unwind_Ptr address)
{
	on_unwind(position_after_landing(context));
	_Unwind_SetIP(context, address);
}

static void hooked_longjmp(jmp_buf buffer, int value)
{
	on_unwind(position_after_jump(buffer));
	plain_longjmp(buffer, value);
}

static void hooked_checked_longjmp(jmp_buf buffer, int value)
{
	on_unwind(position_after_jump(buffer));
	checked_longjmp(buffer, value);
}

struct backtrace_walk {
	_Unwind_Trace_Fn visit;
	void *argument;
	bool is_past_own_frame;
};

static _Unwind_Reason_Code visit_programs_frame(struct _Unwind_Context *context, void *argument)
{
	struct backtrace_walk *walk = argument;
	bool is_ours = !walk->is_past_own_frame || edge_of_stub(_Unwind_GetIP(context));

	walk->is_past_own_frame = true;
	return is_ours ? _URC_NO_REASON : walk->visit(context, walk->argument);
}

static _Unwind_Reason_Code hooked_unwind_backtrace(_Unwind_Trace_Fn visit, void *argument)
{
	struct backtrace_walk walk = {visit, argument, false};

	return _Unwind_Backtrace(visit_programs_frame, &walk);
}

/* The room is mapped, because this is called from signal handlers on small stacks. */
static int hooked_backtrace(void **frames, int most)
{
	int saved_errno = errno;
	int room = most > 0 && most < INT32_MAX / 2 - 1 ? 2 * most + 2 : 0;
	void **all = mmap(NULL, (size_t)room * sizeof(*all), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int kept = 0;

	errno = saved_errno;
	if (all == MAP_FAILED)
		return backtrace(frames, most);
	for (int found = backtrace(all, room), i = 1; i < found && kept < most; i++)
		if (!edge_of_stub((uintptr_t)all[i]))
			frames[kept++] = all[i];
	munmap(all, (size_t)room * sizeof(*all));
	return kept;
}

/* gprof's run-time is of no use without mcount. A library that starts before us may still start it.
 */
static void do_nothing(void)
{
}

static void *mcount_hook_for(const struct call_plan *plan)
{
	if (plan->unusual_frame_count > 0 || runtime.clock != CLOCK_BY_TICKS)
		return on_any_mcount;
	return runtime.recording.needs_scope ? (void *)gate_to_mcount : (void *)on_mcount;
}

static void *choose_hook(const char *name, const void *plan)
{
	enum need { ALWAYS, IF_INSTRUMENTED, IF_UNWINDER };
	static const struct {
		const char *name;
		void *hook;
		enum need need;
	} hooks[] = {
#ifdef __x86_64__
		{"__fentry__", on_fentry, IF_INSTRUMENTED},
#endif
		{"__cyg_profile_func_enter", on_function_enter, IF_INSTRUMENTED},
		{"__cyg_profile_func_exit", on_function_exit, IF_INSTRUMENTED},
		{"__monstartup", do_nothing, IF_INSTRUMENTED},
		{"_mcleanup", do_nothing, IF_INSTRUMENTED},
		{"dlopen", hooked_dlopen, ALWAYS},
		{"dlsym", hooked_dlsym, ALWAYS},
		{"longjmp", hooked_longjmp, ALWAYS},
		{"_longjmp", hooked_longjmp, ALWAYS},
		{"siglongjmp", hooked_longjmp, ALWAYS},
		{"__longjmp_chk", hooked_checked_longjmp, ALWAYS},
		{"backtrace", hooked_backtrace, ALWAYS},
		{"_Unwind_SetIP", hooked_set_ip, IF_UNWINDER},
		{"_Unwind_Backtrace", hooked_unwind_backtrace, IF_UNWINDER},
	};
	const bool is_met[] = {true, plan != NULL, _Unwind_GetCFA != NULL};

	if (plan && (strcmp(name, "mcount") == 0 || strcmp(name, "_mcount") == 0))
		return mcount_hook_for(plan);
	for (size_t i = 0; i < sizeof(hooks) / sizeof(*hooks); i++)
		if (is_met[hooks[i].need] && strcmp(name, hooks[i].name) == 0)
			return hooks[i].hook;
	return NULL;
}

bool returns_can_be_hooked(void)
{
	if (!has_shadow_stack())
		return true;
	__sync_fetch_and_add(&rings_of(runtime.shared)->shadow_stacks, 1);
	return false;
}

void hook_object(const struct dl_phdr_info *object, struct hooking *hooking)
{
	if (is_mapped_as(object, (uintptr_t)hook_object, 1, PF_X))
		return;
	if (hooking->plan && !edges_add_object(hooking->plan, object->dlpi_addr)) {
		__sync_fetch_and_add(&runtime.shared->sites_not_patched, 1);
		hooking_free(hooking);
	}
	hooking->rebinding = rebind_imports(object, choose_hook, hooking->plan);
}

bool hooking_is_in_place(const struct hooking *hooking, const struct dl_phdr_info *object)
{
	void *const *slot = hooking->rebinding.slot;

	return !slot || (is_mapped_as(object, (uintptr_t)slot, sizeof(*slot), PF_R) &&
			 *slot == hooking->rebinding.function);
}

void hooking_free(struct hooking *hooking)
{
	/* The plan stays mapped: another thread may be looking at it on its way to its own. */
	if (hooking->plan)
		edges_remove_object(hooking->plan);
	*hooking = (struct hooking){0};
}
