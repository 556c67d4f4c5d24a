#include "agent/calls/call_hooks.h"

#include <sys/mman.h>

#include "agent/calls/calls.h"
#include "agent/machine/stub.h"
#include "agent/runtime/text.h"

typedef void jumper(void *buffer, int value);

struct unwinder unwinder;
void *real_dlopen;
void *real_dlsym;
/* longjmp, _longjmp and siglongjmp are one function. */
static jumper *real_longjmp;
static jumper *real_checked_longjmp;
static int (*real_backtrace)(void **frames, int most);
static uint8_t stub_frame_offset;
static bool unwinder_writes_in_place;

/*
 * The libunwind of libunwind.so.8 sets a register by writing where it was saved. After a stub that
 * is the edge, which every later return needs. Its context starts with its cursor, which holds the
 * address, and gets one of this thread's own instead.
 */
static void keep_edges_from(struct _Unwind_Context *context)
{
	enum { CURSOR_WORDS = 127 };
	static __thread uintptr_t resume_address __attribute__((tls_model("initial-exec")));
	uintptr_t *words = (uintptr_t *)context;

	for (size_t i = 0; i < CURSOR_WORDS; i++) {
		uintptr_t offset = words[i] - (uintptr_t)edges;

		if (offset < sizeof(edges) && offset % sizeof(*edges) == 0) {
			resume_address = edges[offset / sizeof(*edges)].return_address;
			words[i] = (uintptr_t)&resume_address;
		}
	}
}

/* A personality routine calls this just before it resumes in a landing pad. */
static void hooked_set_ip(struct _Unwind_Context *context, _Unwind_Ptr address)
{
	on_unwind(position_after_landing(context));
	if (unwinder_writes_in_place)
		keep_edges_from(context);
	unwinder.set_ip(context, address);
}

static void hooked_longjmp(void *buffer, int value)
{
	on_unwind(position_after_jump(buffer));
	real_longjmp(buffer, value);
}

static void hooked_checked_longjmp(void *buffer, int value)
{
	on_unwind(position_after_jump(buffer));
	real_checked_longjmp(buffer, value);
}

struct backtrace_walk {
	_Unwind_Trace_Fn visit;
	void *argument;
	bool is_past_own_frame;
};

static _Unwind_Reason_Code visit_programs_frame(struct _Unwind_Context *context, void *argument)
{
	struct backtrace_walk *walk = argument;
	bool is_ours = !walk->is_past_own_frame || edge_of_stub(unwinder.get_ip(context));

	walk->is_past_own_frame = true;
	return is_ours ? _URC_NO_REASON : walk->visit(context, walk->argument);
}

static _Unwind_Reason_Code hooked_unwind_backtrace(_Unwind_Trace_Fn visit, void *argument)
{
	struct backtrace_walk walk = {visit, argument, false};

	return unwinder.backtrace(visit_programs_frame, &walk);
}

/* The room is mapped, because this is called from signal handlers on small stacks. */
static int hooked_backtrace(void **frames, int most)
{
	int room = most > 0 && most < INT32_MAX / 2 - 1 ? 2 * most + 2 : 0;
	void **all = safe_mmap(0, (size_t)room * sizeof(*all), PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1);
	int kept = 0;

	if (!all)
		return real_backtrace(frames, most);
	for (int found = real_backtrace(all, room), i = 1; i < found && kept < most; i++)
		if (!edge_of_stub((uintptr_t)all[i]))
			frames[kept++] = all[i];
	safe_munmap(all, (size_t)room * sizeof(*all));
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

struct import_hook choose_call_hook(const char *name, const void *context)
{
	static const struct named_hook of_instrumented[] = {
#ifdef __x86_64__
		{"__fentry__", {on_fentry, NULL}},
#endif
		{"__cyg_profile_func_enter", {on_function_enter, NULL}},
		{"__cyg_profile_func_exit", {on_function_exit, NULL}},
		{"__monstartup", {do_nothing, NULL}},
		{"_mcleanup", {do_nothing, NULL}},
		{0},
	};
	static const struct named_hook of_all[] = {
		{"dlopen", {hooked_dlopen, &real_dlopen}},
		{"dlsym", {hooked_dlsym, &real_dlsym}},
		{"longjmp", {hooked_longjmp, &real_longjmp}},
		{"_longjmp", {hooked_longjmp, &real_longjmp}},
		{"siglongjmp", {hooked_longjmp, &real_longjmp}},
		{"__longjmp_chk", {hooked_checked_longjmp, &real_checked_longjmp}},
		{"backtrace", {hooked_backtrace, &real_backtrace}},
		{"_Unwind_SetIP", {hooked_set_ip, &unwinder.set_ip}},
		{"_Unwind_Backtrace", {hooked_unwind_backtrace, &unwinder.backtrace}},
		{0},
	};
	struct import_hook hook =
		context ? find_hook(of_instrumented, name) : (struct import_hook){0};

	if (context && (text_equals(name, "mcount") || text_equals(name, "_mcount")))
		return (struct import_hook){mcount_hook_for(context), NULL};
	return hook.function ? hook : find_hook(of_all, name);
}

bool call_hooks_begin(void)
{
	struct definition thrower = find_definition("_Unwind_RaiseException", NULL);

	runtime.handler_for_call = patched_call_handler_for;
	unwinder.get_ip = find_definition("_Unwind_GetIP", NULL).address;
	unwinder.get_cfa = find_definition("_Unwind_GetCFA", NULL).address;
	unwinder.get_register = find_definition("_Unwind_GetGR", NULL).address;
	stub_frame_offset = thrower.address && text_contains(thrower.file, "libunwind") ? 0 : 4;
	unwinder_writes_in_place = thrower.address && text_contains(thrower.file, "libunwind.so.8");
	return true;
}

bool call_hooks_add_object(const struct call_plan *plan, const struct loaded_object *object)
{
	if (has_shadow_stack()) {
		__sync_fetch_and_add(&runtime.shared->losses.shadow_stacks, 1);
		return false;
	}
	return edges_add_object(plan, object->bias, stub_frame_offset);
}

/* The plan stays mapped: another thread may be looking at it on its way to its own. */
void call_hooks_remove_object(const struct call_plan *plan)
{
	edges_remove_object(plan);
}
