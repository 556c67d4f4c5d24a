#include "session/stuck_check.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "engine/sampler/blocked_stack.h"
#include "engine/sampler/running_stack.h"
#include "plan/span_code.h"
#include "process/proc.h"
#include "session/span_presence.h"

#define TURN_NS (20 * NS_PER_MS)
/* For a thread that can run, on a busy machine. */
#define CPU_PATIENCE_NS (500 * NS_PER_MS)

enum { MOST_STACK_BYTES = 8 << 20, SAMPLE_PATIENCE_MS = 20, MOST_LOOKS = 6 };
/* What a function may have pushed for some call at a start, and has dropped since. */
enum { ARGUMENT_BYTES = 128 };

struct stuck_check {
	struct address_spaces *spaces;
	struct span_presence presence;
	/* Those of the process `pid`. */
	mapping_list mappings;
	pid_t pid;
	char *room;
};

/* The outer frames hardly change, so they can be read later. */
static void read_rest_of_stack(pid_t tid, char *room, struct stack_memory *stack)
{
	struct iovec rest = {room + stack->size, MOST_STACK_BYTES - stack->size};
	ssize_t size = process_vm_readv(
		tid, &rest, 1,
		&(struct iovec){(void *)(stack->address + stack->size), rest.iov_len}, 1, 0);

	stack->size += size > 0 ? (size_t)size : 0;
}

static bool read_stack(pid_t tid, char *room, struct unwind_state *state,
		       struct stack_memory *stack)
{
	int64_t deadline_ns = monotonic_ns() + CPU_PATIENCE_NS;
	int cause = EAGAIN;

	while (cause == EAGAIN && monotonic_ns() < deadline_ns)
		if ((cause = read_blocked_stack(tid, room, state, stack)) != 0)
			cause = read_running_stack(tid, SAMPLE_PATIENCE_MS, room, state, stack);
	if (!cause && stack->size > BLOCKED_STACK_BYTES / 2)
		read_rest_of_stack(tid, room, stack);
	return !cause;
}

/*
 * How many of the innermost frames lie below the call's own, and so may be a later call's. A walk
 * that sees no stack above the call ends in that frame, or on arm64 in its caller. False if
 * all lie below it, so that it is on another stack.
 */
static bool count_frames_below(struct stuck_check *check, const struct call_report *call,
			       struct stack_copy copy, size_t *count)
{
	size_t kept = (int)FRAME_RETURN == (int)FRAME_PC ? 2 : 3;
	struct stack_memory *stack = &copy.memory;
	packed_frames frames = {0};

	*count = SIZE_MAX;
	if (stack->address > call->stack_pointer + ARGUMENT_BYTES)
		return true;
	stack->size =
		MIN(stack->size, call->stack_pointer - MIN(stack->address, call->stack_pointer));

	bool is_whole = address_spaces_unwind(check->spaces, &copy, &frames);

	/* The last is the mark of a stack that is cut short. */
	*count = frames.count - MIN(frames.count, kept);
	VEC_FREE(frames);
	return !is_whole;
}

static enum presence look_at_thread(struct stuck_check *check, const struct call_report *call)
{
	struct stack_copy copy = {check->pid, .time_ns = monotonic_ns()};
	packed_frames frames = {0};
	size_t first;

	/* A call on another stack is a coroutine's, and may well be stuck. */
	if (!read_stack((pid_t)call->tid, check->room, &copy.state, &copy.memory) ||
	    mapping_at(&check->mappings, copy.memory.address) !=
		    mapping_at(&check->mappings, call->stack_pointer) ||
	    !count_frames_below(check, call, copy, &first))
		return SPAN_IS_PRESENT;
	address_spaces_unwind(check->spaces, &copy, &frames);
	/* The outermost two tell whether the stack is whole. */
	first = MIN(first, MAX(frames.count, 2) - 2);

	enum presence presence = span_presence_in(&check->presence, call->span_index,
						  frames.items + first, frames.count - first);

	VEC_FREE(frames);
	return presence;
}

/* A thread may end while its call awaits its turn, and then has no stack to tell by. */
static bool has_ended(pid_t tid)
{
	struct proc_status status;

	return proc_read_thread_status(tid, &status) ? status.is_exiting
						     : proc_thread_has_left(tid);
}

/* It takes two looks, since a thread may wake up while its stack is read. */
static bool was_left(struct stuck_check *check, const struct call_report *call)
{
	int absences = 0;

	if (!span_is_scoped(&check->presence.spans->spans.items[call->span_index]))
		return false;
	if (TAKE_LEAVING(check->pid, (pid_t)call->pid) != check->pid) {
		proc_mappings(check->pid, &check->mappings);
		address_spaces_look(check->spaces, check->pid);
	}
	for (int look = 0; look < MOST_LOOKS && absences < 2; look++) {
		enum presence presence = look_at_thread(check, call);

		if (presence == SPAN_IS_PRESENT)
			break;
		absences += presence == SPAN_IS_ABSENT;
	}
	return absences == 2 || has_ended((pid_t)call->tid);
}

void check_stuck_calls(struct target *target, const struct span_set *spans,
		       struct call_reports *waiting, struct call_reports *stuck)
{
	VEC_FOR (call, stuck->list)
		*VEC_ADD(waiting->list) = *call;
	stuck->list.count = 0;
	if (waiting->list.count == 0)
		return;

	struct stuck_check check = {&target->spaces,
				    .presence = {spans, .modules = &target->modules},
				    .room = checked(malloc(MOST_STACK_BYTES))};
	int64_t deadline_ns = monotonic_ns() + TURN_NS;

	do {
		if (was_left(&check, waiting->list.items))
			call_report_free(waiting->list.items);
		else
			*VEC_ADD(stuck->list) = *waiting->list.items;
		VEC_REMOVE(waiting->list, 0);
	} while (waiting->list.count > 0 && monotonic_ns() < deadline_ns);
	span_presence_free(&check.presence);
	mapping_list_free(&check.mappings);
	free(check.room);
}
