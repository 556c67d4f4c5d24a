/*
 * Guards: hooks at the program's own system calls, which tell the runtime what a hit may still do.
 *
 * A guard runs before its call, and never learns whether a restriction took hold, so it assumes
 * that it did. That can cost a label or a thread's timing, which is a gap, but never the process.
 *
 * Some threads must not be timed: one that may not read the clock, a child that runs beside its
 * parent in the same memory, and with -p a child of vfork. The fast path has no test for them.
 * While there may be one, the process's `known_state` is kept from matching, so that each hit goes
 * through follow_tracer, which asks guards_let_hit_count.
 */
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <sys/uio.h>
#include <unistd.h>

#include "agent/injected/injected.h"
#include "agent/runtime/ring.h"
#include "core/restrictions.h"
#include "core/seccomp_filter.h"

#ifdef __x86_64__
#define IS_VFORK(number) ((number) == SYS_vfork)
#else
#define IS_VFORK(number) false
#endif

/* Guards have seen a thread enter strict mode, or call PR_SET_TSC. */
static bool has_seen_strict_mode;
static bool has_seen_clock_setting;

/* Each value is new, so that follow_tracer fails to replace it if it has not seen the cause. */
static void send_hits_to_slow_path(void)
{
	static uint64_t count;

	__atomic_store_n(&runtime.identity->known_state,
			 __sync_add_and_fetch(&count, 1) << 32 | UINT32_MAX, __ATOMIC_SEQ_CST);
}

/* Through the kernel, since the program's pointer may be bad. */
static bool copy_from_program(void *to, uint64_t address, size_t size)
{
	struct iovec local = {to, size};
	struct iovec remote = {(void *)address, size};
	long id = safe_syscall(SYS_gettid, 0, 0, 0, 0, 0);

	if (id < 0)
		id = safe_syscall(SYS_getpid, 0, 0, 0, 0, 0);
	return id > 0 && safe_syscall(SYS_process_vm_readv, id, (long)&local, 1, (long)&remote,
				      1) == (long)size;
}

/* False if the kernel may accept a filter of which we have no copy. */
static bool copy_filter(uint64_t address)
{
	struct sock_fprog program = {0};

	if (!copy_from_program(&program, address, sizeof(program)))
		return false;
	if (program.len == 0 || program.len > BPF_MAXINSNS)
		return true;

	struct sock_filter *steps = sandbox_room_for_filter(program.len);

	if (!steps ||
	    !copy_from_program(steps, (uintptr_t)program.filter, program.len * sizeof(*steps)))
		return false;
	if (filter_is_in_bounds(steps, program.len))
		sandbox_add_filter(steps);
	return true;
}

static void restrict_vfork_child(struct table_entry *child, enum restriction restriction)
{
	/* Its filters end with it, so calls are held until then, and none is recorded. */
	if (!child->holds_calls)
		sandbox_begin_change();
	child->holds_calls = true;
	if (restriction != ADDS_FILTER)
		child->clock = CLOCK_IS_FORBIDDEN;
}

static void restrict_thread(struct table_entry *thread, enum restriction restriction,
			    uint64_t filter)
{
	if (restriction == ADDS_FILTER) {
		if (!copy_filter(filter))
			sandbox_forbid_all();
	} else if (restriction == FORBIDS_CLOCK) {
		/* The next hit asks the kernel. A handler's hit may come before the call does. */
		has_seen_clock_setting = true;
		thread->clock = CLOCK_IS_CHANGING;
	} else if (IS_ARM64) {
		/* Here strict mode leaves the counter, so the thread is still timed. */
		sandbox_forbid_all();
	} else {
		has_seen_strict_mode = true;
		thread->clock = CLOCK_IS_FORBIDDEN;
	}
}

static void before_restriction(const uint64_t *registers)
{
	int number = (int)registers[SYSCALL_NUMBER_REGISTER];
	uint64_t second = system_call_argument(registers, 1);
	uint64_t filter = system_call_argument(registers, 2);
	enum restriction restriction =
		restriction_of(number, system_call_argument(registers, 0), second);

	/* libseccomp passes no filter to learn which flags the kernel knows. */
	if (!restriction || (restriction == ADDS_FILTER && !filter))
		return;

	struct table_entry *thread = entry_of_thread();
	struct table_entry *child = vfork_child_of(thread);

	/* It may not be allowed to ask afterwards. */
	if (!child && !LOAD_ONCE(runtime.identity->pid) && boot.guards.hits_make_calls)
		runtime.identity->pid = identify_forked_process();
	if (child)
		restrict_vfork_child(child, restriction);
	else
		restrict_thread(thread, restriction, filter);
	send_hits_to_slow_path();
	if (!child && number == SYS_seccomp && (second & SECCOMP_FILTER_FLAG_TSYNC))
		sandbox_await_calls();
}

static uint64_t clone_flags(const uint64_t *registers)
{
	int number = (int)registers[SYSCALL_NUMBER_REGISTER];
	uint64_t first = system_call_argument(registers, 0);

	if (number == SYS_clone3)
		return ((const struct clone_args *)first)->flags;
	if (number == SYS_clone)
		return first;
	return IS_VFORK(number) ? CLONE_VM | CLONE_VFORK : 0;
}

static void before_clone(const uint64_t *registers)
{
	const uint64_t telling = CLONE_VM | CLONE_VFORK | CLONE_THREAD | CLONE_SETTLS;
	uint64_t flags = clone_flags(registers) & telling;

	if (flags == CLONE_VM)
		share_state_with_child();
	else if (flags == (CLONE_VM | CLONE_VFORK))
		begin_vfork(entry_of_thread());
	else
		return;
	send_hits_to_slow_path();
}

/* In a launched program, waits for rust_perf to follow the thread into the next one. */
static void before_exec(const uint64_t *registers)
{
	enum { MOST_NAPS = 5000 };
	static const struct timespec nap = {.tv_nsec = 1000000};
	static bool was_unseen;
	uint32_t *word = &runtime.shared->thread_at_exec;
	bool has_asked = false;

	/* A search of the PATH tries many names. */
	if (!runtime.shared->follows_execs ||
	    ((int)registers[SYSCALL_NUMBER_REGISTER] == SYS_execve &&
	     safe_syscall(SYS_faccessat, AT_FDCWD, (long)system_call_argument(registers, 0), F_OK,
			  0, 0) == -ENOENT))
		return;

	long tid = safe_syscall(SYS_gettid, 0, 0, 0, 0, 0);

	for (int naps = 0; tid > 0 && naps < MOST_NAPS && tracer_is_there(); naps++) {
		has_asked = has_asked || __sync_bool_compare_and_swap(word, 0, (uint32_t)tid);
		if (has_asked && LOAD_ONCE(*word) != tid)
			return;
		safe_syscall(SYS_nanosleep, (long)&nap, 0, 0, 0, 0);
	}
	__sync_bool_compare_and_swap(word, (uint32_t)tid, 0);
	post_notice_once(&was_unseen, NOTICE_EXEC_UNSEEN);
}

SLOW_PATH void run_guard(const struct hook *hook, const uint64_t *registers)
{
	if (!process_counts(LOAD_ONCE(*runtime.tracer_state)))
		return;
	if (hook->guard == GUARD_BEFORE_CALL && is_exec((int)registers[SYSCALL_NUMBER_REGISTER]))
		before_exec(registers);
	else if (hook->guard == GUARD_BEFORE_CALL)
		before_restriction(registers);
	else if (hook->guard == GUARD_BEFORE_CLONE)
		before_clone(registers);
	/* A child gets 0, and may have a thread pointer that is not libc's. */
	else if (registers[SYSCALL_RESULT_REGISTER] && LOAD_ONCE(identity_page()->vforks))
		end_vfork(entry_of_thread());
}

/* PR_SET_TSC passes to a thread's children, and may have been called before the attach. */
static bool any_thread_may_lack_clock(void)
{
	return LOAD_ONCE(has_seen_clock_setting) || LOAD_ONCE(boot.guards.may_forbid_clock);
}

/* The vDSO makes the system call where it cannot read the kernel's clock source. */
static bool clock_needs_forbidden_call(void)
{
	return runtime.clock != CLOCK_BY_TICKS &&
	       (runtime.clock == CLOCK_BY_SYSCALL || LOAD_ONCE(boot.guards.are_in)) &&
	       !sandbox_spares(SYS_clock_gettime, CLOCK_MONOTONIC, 0, 0, 0, 0);
}

bool guards_watch_hits(void)
{
	return LOAD_ONCE(identity_page()->vforks) || LOAD_ONCE(has_seen_strict_mode) ||
	       LOAD_ONCE(runtime.has_concurrent_child) || any_thread_may_lack_clock() ||
	       clock_needs_forbidden_call();
}

static bool may_read_clock(struct table_entry *thread)
{
	int mode = 0;

	if (thread->clock == CLOCK_IS_CHANGING ||
	    (thread->clock == CLOCK_IS_UNKNOWN && any_thread_may_lack_clock())) {
		long result = safe_syscall(SYS_prctl, PR_GET_TSC, (long)&mode, 0, 0, 0);

		/* A kernel that does not know the option cannot forbid the clock. */
		if (mode != PR_TSC_ENABLE && (result != -EINVAL || !IS_ARM64))
			return false;
		if (thread->clock == CLOCK_IS_UNKNOWN && !thread->state.is_shared)
			thread->clock = CLOCK_IS_ALLOWED;
	}
	return thread->clock != CLOCK_IS_FORBIDDEN;
}

bool guards_let_hit_count(void)
{
	static bool was_forbidden;
	struct table_entry *thread = entry_of_thread();
	struct table_entry *child = vfork_child_of(thread);

	if ((child && !boot.follows_children) || is_concurrent_child(&thread->state))
		return false;
	if (may_read_clock(thread) && !(child && child->clock == CLOCK_IS_FORBIDDEN) &&
	    !clock_needs_forbidden_call())
		return true;
	post_notice_once(&was_forbidden, NOTICE_THREAD_WITHOUT_CLOCK);
	return false;
}
