/*
 * Finds a thread's state without TLS, and notices when another thread has taken its stack.
 *
 * A child of vfork has its parent's thread pointer. So the guards around that call mark the id in
 * the thread's entry, which sends each look-up here, where getpid tells the two apart.
 */
#include "agent/injected/injected.h"

/* No thread id has this bit. */
#define VFORK_MARK (1U << 31)

struct table_entry *thread_chains[THREAD_CHAINS];

static struct table_entry of_all_others;

static struct table_entry *new_entry(void)
{
	static struct table_entry entries[MAX_INSTANCE_THREADS];
	static uint64_t count;
	static bool was_full;
	uint64_t index = __sync_fetch_and_add(&count, 1);

	if (index < MAX_INSTANCE_THREADS)
		return &entries[index];
	post_notice_once(&was_full, NOTICE_TOO_MANY_THREADS);
	of_all_others.state.is_shared = true;
	return &of_all_others;
}

static struct table_entry *add_thread(uintptr_t pointer)
{
	struct table_entry *entry = new_entry();

	if (entry == &of_all_others)
		return entry;
	entry->thread_pointer = pointer;
	entry->id = id_in_libc(pointer);
	/* If a signal handler has added one meanwhile, this hides it. */
	do
		entry->next = LOAD_ONCE(*chain_of(pointer));
	while (!__sync_bool_compare_and_swap(chain_of(pointer), entry->next, entry));
	return entry;
}

/* rust_perf may have seen the thread's end first, and freed its slot. */
static void forget_last_thread(struct table_entry *entry)
{
	struct thread_state *state = &entry->state;

	/* The time and the name would be this thread's, so the ring gets no last word. */
	state->ring.generation = 0;
	if (has_slot(state) && state->slot &&
	    (!entry->slot_tid ||
	     __sync_bool_compare_and_swap(&state->slot->tid, entry->slot_tid, 0)))
		runtime_leave_thread(state);
	state->generation = 0;
	entry->clock = CLOCK_IS_UNKNOWN;
	entry->vfork_depth = 0;
}

struct table_entry *entry_of_thread(void)
{
	uintptr_t pointer = thread_pointer();
	struct table_entry *entry = __atomic_load_n(chain_of(pointer), __ATOMIC_ACQUIRE);

	while (entry && entry->thread_pointer != pointer)
		entry = entry->next;
	if (!entry)
		return add_thread(pointer);
	if ((entry->id & ~VFORK_MARK) != id_in_libc(pointer)) {
		entry->id = id_in_libc(pointer);
		forget_last_thread(entry);
	}
	return entry;
}

SLOW_PATH struct thread_state *find_thread_in_table(void)
{
	struct table_entry *thread = entry_of_thread();

	return &(vfork_child_of(thread) ?: thread)->state;
}

static long ask_for_pid(void)
{
	return safe_syscall(SYS_getpid, 0, 0, 0, 0, 0);
}

static void report_unknown_pid(void)
{
	static bool was_posted;

	post_notice_once(&was_posted, NOTICE_NO_PROCESS_ID);
}

void begin_vfork(struct table_entry *thread)
{
	if (thread == &of_all_others || thread->vfork_depth++ > 0)
		return;
	thread->parent_pid = ask_for_pid();
	__sync_fetch_and_add(&identity_page()->vforks, 1);
	thread->id |= VFORK_MARK;
}

/* In the parent, only a signal handler can have a hit meanwhile. If in doubt, it is the child. */
struct table_entry *vfork_child_of(struct table_entry *thread)
{
	if (LIKELY(!(thread->id & VFORK_MARK)))
		return NULL;

	long pid = ask_for_pid();

	if (pid > 0 && pid == thread->parent_pid)
		return NULL;
	if (!thread->vfork_child)
		thread->vfork_child = new_entry();

	struct table_entry *child = thread->vfork_child;

	if (!child->vfork_pid && child != &of_all_others) {
		if (pid < 0)
			report_unknown_pid();
		child->vfork_pid = pid > 0 ? (uint32_t)pid : runtime.identity->pid;
	}
	return child;
}

void end_vfork(struct table_entry *thread)
{
	struct table_entry *child = thread->vfork_child;

	if (thread->vfork_depth == 0 || --thread->vfork_depth > 0)
		return;
	thread->id &= ~VFORK_MARK;
	__sync_fetch_and_sub(&identity_page()->vforks, 1);
	if (!child || child == &of_all_others)
		return;
	forget_last_thread(child);
	child->vfork_pid = 0;
	if (child->holds_calls)
		sandbox_end_change(NULL);
	child->holds_calls = false;
}

uint32_t identify_forked_process(void)
{
	long pid = boot.guards.hits_make_calls ? ask_for_pid() : 0;

	if (pid < 0)
		report_unknown_pid();
	/* That is right for the thread that forked, unless it did so behind libc's back. */
	return pid > 0 ? (uint32_t)pid : id_in_libc(thread_pointer());
}

uint32_t pid_for_slot(void)
{
	return id_in_libc(thread_pointer()) | UNCONFIRMED_PID;
}

void put_id_in_slot(void)
{
	struct thread_state *state = own_thread();
	struct table_entry *entry = entry_of_state(state);
	/* libc knows nothing of a child that was made with a bare system call. */
	long tid = boot.guards.hits_make_calls && runtime.identity->pid != boot.pid
			   ? safe_syscall(SYS_gettid, 0, 0, 0, 0, 0)
			   : 0;

	state->tid = tid > 0 ? (uint32_t)tid : entry->vfork_pid ?: entry->id & ~VFORK_MARK;
	/* The slot of a child of vfork is freed by its parent. */
	entry->slot_tid = entry->vfork_pid ? 0 : state->tid;
	__atomic_store_n(&state->slot->tid, entry->slot_tid, __ATOMIC_RELEASE);
}
