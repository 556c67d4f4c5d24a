#include "agent/runtime/thread.h"

#include <linux/prctl.h>
#include <sys/mman.h>

enum { CHAINS = 1024, READY_ENTRIES = 32, LARGEST_THREAD_DESCRIPTOR_BYTES = 4096 };

/* Never freed: libc gives a thread pointer to one thread after another. */
struct table_entry {
	struct table_entry *next;
	uintptr_t thread_pointer;
	/* Where libc keeps the id of whichever thread has the pointer now, and what that was. */
	const uint32_t *id_place;
	uint32_t id;
	struct thread_state state;
};

static struct table_entry *chains[CHAINS];

/* glibc has the kernel clear that word when the thread ends. Under musl there is none to find. */
static const uint32_t *find_id_place(void)
{
	static const uint32_t nowhere;
	uintptr_t place = 0;

	safe_syscall(SYS_prctl, PR_GET_TID_ADDRESS, (long)&place, 0, 0, 0);
	return __builtin_labs((long)(place - thread_pointer())) < LARGEST_THREAD_DESCRIPTOR_BYTES
		       ? (const uint32_t *)place
		       : &nowhere;
}

/* The first few need no system call, which a sandbox may forbid. */
static struct table_entry *new_entry(void)
{
	static struct table_entry ready[READY_ENTRIES];
	static uint64_t count;
	uint64_t index = __sync_fetch_and_add(&count, 1);

	return index < READY_ENTRIES ? &ready[index]
				     : safe_mmap(0, runtime.page_bytes, PROT_READ | PROT_WRITE,
						 MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static struct thread_state *add_thread(struct table_entry **chain)
{
	static struct thread_state of_all_others = {.is_shared = true};
	struct table_entry *entry = new_entry();

	if (!entry)
		return &of_all_others;
	entry->thread_pointer = thread_pointer();
	entry->id_place = find_id_place();
	entry->id = *entry->id_place;
	/* If a signal handler has added one meanwhile, this hides it. */
	do
		entry->next = LOAD_ONCE(*chain);
	while (!__sync_bool_compare_and_swap(chain, entry->next, entry));
	return &entry->state;
}

SLOW_PATH struct thread_state *find_thread_in_table(void)
{
	uintptr_t key = thread_pointer();
	struct table_entry **chain = &chains[slot_for_key(key, CHAINS)];
	struct table_entry *entry = __atomic_load_n(chain, __ATOMIC_ACQUIRE);

	while (entry && entry->thread_pointer != key)
		entry = entry->next;
	if (!entry)
		return add_thread(chain);
	if (entry->id != LOAD_ONCE(*entry->id_place)) {
		entry->id = *entry->id_place;
		/* The time and the name would be this thread's, so the ring gets no last word. */
		entry->state.ring.generation = 0;
		runtime_leave_thread(&entry->state);
	}
	return &entry->state;
}
