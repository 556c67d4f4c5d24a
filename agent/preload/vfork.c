#include "agent/preload/vfork.h"

#include <signal.h>

#include "agent/runtime/ring.h"
#include "agent/runtime/slots.h"
#include "agent/runtime/text.h"

static __thread struct {
	/* The process's. The child of a fork has another. */
	uint64_t generation;
	/* The parent's hits after which no child is expected any more. */
	uint32_t hits_left;
	/* While a child has the thread's state. */
	struct thread_state parent;
} loan __attribute__((tls_model("initial-exec")));

/* Abandons what a child has left open, and frees its slot. */
static void dismiss_child(struct thread_state *thread)
{
	thread->generation = loan.generation;
	/* Else the ring would be told that the child has lived until now. */
	thread->ring.generation = 0;
	runtime_leave_thread(thread);
}

/* `child_pid` is 0 for the parent, whose SIGCHLD may come at this very moment. */
static void hand_state_to(struct thread_state *thread, uint32_t child_pid)
{
	static const struct thread_state fresh;
	uint64_t all = UINT64_MAX;
	uint64_t before = 0;
	bool is_blocked = safe_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&all, (long)&before,
				       sizeof(all), 0) == 0;

	if (thread->child_pid != child_pid) {
		if (thread->child_pid)
			dismiss_child(thread);
		else
			put_bytes(&loan.parent, thread, sizeof(*thread));
		put_bytes(thread, child_pid ? &fresh : &loan.parent, sizeof(*thread));
		if (child_pid)
			take_thread_slot(thread);
		thread->child_pid = child_pid;
		thread->sharing = SHARED_IN_TURN;
		thread->generation = 0;
	}
	if (is_blocked)
		safe_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&before, 0, sizeof(all), 0);
}

/* False after a fork, when the thread has no slot at all. */
static bool find_owner(struct thread_state *thread)
{
	if (loan.generation != runtime.identity->generation)
		return false;

	uint32_t child_pid = pid_if_child();

	if (child_pid != thread->child_pid) {
		hand_state_to(thread, child_pid);
		loan.hits_left = 0;
	}
	if (!child_pid && loan.hits_left-- == 0) {
		thread->generation = loan.generation;
		thread->sharing = NOT_SHARED;
	}
	return true;
}

/* Its process then has an identity too, which a child would else take for itself. */
static struct thread_state *thread_with_slot(void)
{
	struct thread_state *thread = own_thread();

	if (!has_slot(thread))
		take_thread_slot(thread);
	return thread;
}

void expect_waited_child(uint32_t hits_before)
{
	struct thread_state *thread = thread_with_slot();

	if (thread->sharing == SHARED_AT_ONCE)
		return;
	runtime.find_owner = find_owner;
	loan.generation = runtime.identity->generation;
	loan.hits_left = hits_before;
	thread->sharing = SHARED_IN_TURN;
	COMPILER_BARRIER();
	thread->generation = 0;
	thread->ring.limit = 0;
}

void end_waited_child(void)
{
	loan.hits_left = 0;
	if (own_thread()->sharing == SHARED_IN_TURN)
		take_thread_slot(own_thread());
}

void expect_concurrent_child(void)
{
	end_waited_child();
	share_state_with_child();
	runtime.known_state = UINT64_MAX;
}
