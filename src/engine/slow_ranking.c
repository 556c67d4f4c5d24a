#include "engine/slow_ranking.h"

#include <string.h>
#include <sys/param.h>

#include "process/module_names.h"

#define LOOK_PERIOD_NS (10 * NS_PER_MS)

enum { MOST_FRAMES = 128, MOST_OWN_FRAMES = 6 };

uint64_t slow_ranking_floor_ns(const struct slow_ranking *ranking)
{
	return ranking->calls.count >= ranking->limit && ranking->limit
		       ? VEC_LAST(ranking->calls)->report.duration_ns
		       : 0;
}

void slow_ranking_drop(struct slow_ranking *ranking, size_t index)
{
	struct ranked_call *call = &ranking->calls.items[index];

	call_report_free(&call->report);
	free(call->sent);
	VEC_FREE(call->frames);
	modules_release(ranking->spaces->modules, &call->module_holds);
	VEC_REMOVE(ranking->calls, index);
}

void slow_ranking_add(struct slow_ranking *ranking, struct call_report report,
		      const struct slow_event_with_stack *sent)
{
	size_t at = VEC_LOWER_BOUND(known, ranking->calls,
				    known->report.duration_ns >= report.duration_ns);
	struct ranked_call *call = VEC_INSERT(ranking->calls, at);
	pid_t pid = (pid_t)report.pid;

	call->report = report;
	call->report.is_stack_cut = true;
	if (sent)
		call->sent = memcpy(checked(malloc(sizeof(*sent))), sent, sizeof(*sent));
	if (monotonic_ns() - address_spaces_looked_ns(ranking->spaces, pid) > LOOK_PERIOD_NS)
		address_spaces_look(ranking->spaces, pid);
	if (ranking->calls.count > ranking->limit)
		slow_ranking_drop(ranking, ranking->calls.count - 1);
}

/* `registers` are as `struct pt_regs` has them. */
static struct unwind_state state_of_registers(const uint64_t *registers)
{
	struct unwind_state state = {.known = ALL_FRAME_REGISTERS};
#ifdef __aarch64__
	memcpy(state.registers, registers, sizeof(state.registers));
#else
	static const uint8_t in_dwarf_order[] = {
		X86_RAX, X86_RDX, X86_RCX, X86_RBX, X86_RSI, X86_RDI, X86_RBP, X86_RSP, X86_R8,
		X86_R9,	 X86_R10, X86_R11, X86_R12, X86_R13, X86_R14, X86_R15, X86_RIP};

	for (size_t i = 0; i < FRAME_REGISTERS; i++)
		state.registers[i] = registers[in_dwarf_order[i]];
#endif
	return state;
}

/* Leaves the frames that are to be shown, and returns whether the stack had more. */
static bool trim_stack(packed_frames *frames)
{
	bool is_cut = frames->count == 0 || *VEC_LAST(*frames) == FRAME_CUT_SHORT;
	size_t count = frames->count - (is_cut && frames->count > 0);

	frames->count = MIN(count, MOST_FRAMES);
	return is_cut || count > MOST_FRAMES;
}

/* We look at a process only now and then. The profiler has followed all that it mapped. */
static void unwind(struct slow_ranking *ranking, struct ranked_call *call)
{
	const struct slow_event_with_stack *sent = call->sent;
	struct stack_copy copy = {
		(pid_t)call->report.pid,
		(int64_t)call->report.end_ns,
		state_of_registers(sent->registers),
		{sent->stack_address, *sent->stack, MIN(sent->stack_bytes, sizeof(sent->stack))}};
	bool is_sure = address_spaces_guess(ranking->spaces, &copy, &call->frames);
	packed_frames followed CLEANUP_VEC = {0};

	call->report.is_stack_cut = trim_stack(&call->frames);
	if (ranking->profiler && (call->report.is_stack_cut || !is_sure))
		ranking->profiler->unwind(ranking->profiler, &copy, &followed);

	bool is_followed_cut = trim_stack(&followed);

	if (followed.count > (is_sure ? call->frames.count : 0)) {
		followed = TAKE_LEAVING(call->frames, followed);
		call->report.is_stack_cut = is_followed_cut;
	}
	name_jit_frames(ranking->spaces->modules, &call->frames);
	VEC_FOR (frame, call->frames)
		modules_hold(ranking->spaces->modules, &call->module_holds, frame_file(*frame));
}

void slow_ranking_study(struct slow_ranking *ranking)
{
	VEC_FOR (call, ranking->calls) {
		if (call->sent)
			unwind(ranking, call);
		free(TAKE(call->sent));
		if (ranking->profiler && !TAKE_LEAVING(call->is_explained, true))
			ranking->profiler->explain(ranking->profiler, &call->report);
	}
}

static void name_stack(struct module_table *modules, struct ranked_call *call)
{
	VEC_FOR (frame, call->frames) {
		source_frames sources CLEANUP_IN_PLACE(source_frames_free) = {0};
		char *made_name = describe_frame(modules, *frame, PATHS_AS_GIVEN, &sources);

		VEC_FOR (source, sources)
			*VEC_ADD(call->report.stack) = source_frame_text(source);
		free(made_name);
	}
}

/* A scope ends inside a function of our own macros, which tells the user nothing. */
static void drop_own_frames(string_list *stack)
{
	static const char *const marks[] = {
		"_.probe_end.", "probe_leave_",
		"/probe.h:", "rust_perf_probe::", "core::ops::function::FnOnce::call_once"};

	size_t own = 0;

	for (size_t at = 0; at + 1 < stack->count && at < MAX(own + 1, MOST_OWN_FRAMES); at++)
		for (size_t i = 0; i < COUNT_OF(marks); i++)
			if (strstr(stack->items[at], marks[i]) &&
			    (at == own ||
			     strstr(stack->items[at], "drop_in_place<rust_perf_probe::")))
				own = at + 1;
	for (; own > 0; own--) {
		free(stack->items[0]);
		VEC_REMOVE(*stack, 0);
	}
}

static void drop_all(struct slow_ranking *ranking)
{
	while (ranking->calls.count > 0)
		slow_ranking_drop(ranking, ranking->calls.count - 1);
}

void slow_ranking_take(struct slow_ranking *ranking, struct call_reports *slow)
{
	slow_ranking_study(ranking);
	VEC_FOR (call, ranking->calls) {
		name_stack(ranking->spaces->modules, call);
		drop_own_frames(&call->report.stack);
		*VEC_ADD(slow->list) = TAKE_LEAVING(call->report, (struct call_report){0});
	}
	drop_all(ranking);
}

void slow_ranking_free(struct slow_ranking *ranking)
{
	drop_all(ranking);
	VEC_FREE(ranking->calls);
}
