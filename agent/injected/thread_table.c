/* Finds a thread's state without TLS, and notices when another thread has taken its stack. */
#include "agent/runtime/slots.h"
#include "core/seat.h"

struct table_entry *thread_chains[THREAD_CHAINS];

extern struct boot_record boot __attribute__((visibility("hidden")));

static struct thread_state *add_thread(uintptr_t pointer)
{
	static struct thread_state of_all_others = {.is_shared = true};
	static struct table_entry entries[MAX_SEAT_THREADS];
	static uint64_t count;
	static bool was_full;
	uint64_t index = __sync_fetch_and_add(&count, 1);

	if (index >= MAX_SEAT_THREADS) {
		post_notice_once(&was_full, NOTICE_TOO_MANY_THREADS);
		return &of_all_others;
	}

	struct table_entry *entry = &entries[index];

	entry->thread_pointer = pointer;
	entry->id = id_in_libc(pointer);
	/* If a signal handler has added one meanwhile, this hides it. */
	do
		entry->next = LOAD_ONCE(*chain_of(pointer));
	while (!__sync_bool_compare_and_swap(chain_of(pointer), entry->next, entry));
	return &entry->state;
}

/* rust_perf may have seen the thread's end first, and freed its slot. */
static void forget_last_thread(struct table_entry *entry)
{
	struct thread_state *state = &entry->state;

	/* The time and the name would be this thread's, so the ring gets no last word. */
	state->ring.generation = 0;
	if (has_slot(state) && state->slot && entry->slot_tid &&
	    __sync_bool_compare_and_swap(&state->slot->tid, entry->slot_tid, 0))
		runtime_leave_thread(state);
	state->generation = 0;
}

SLOW_PATH struct thread_state *find_thread_in_table(void)
{
	uintptr_t pointer = thread_pointer();
	struct table_entry *entry = __atomic_load_n(chain_of(pointer), __ATOMIC_ACQUIRE);

	while (entry && entry->thread_pointer != pointer)
		entry = entry->next;
	if (!entry)
		return add_thread(pointer);
	if (entry->id != id_in_libc(pointer)) {
		entry->id = id_in_libc(pointer);
		forget_last_thread(entry);
	}
	return &entry->state;
}

uint32_t identify_forked_process(void)
{
	return id_in_libc(thread_pointer());
}

uint32_t pid_for_slot(void)
{
	return id_in_libc(thread_pointer()) | UNCONFIRMED_PID;
}

void put_id_in_slot(void)
{
	struct thread_state *state = own_thread();
	struct table_entry *entry = (void *)((char *)state - offsetof(struct table_entry, state));

	entry->slot_tid = state->tid = entry->id;
	__atomic_store_n(&state->slot->tid, entry->slot_tid, __ATOMIC_RELEASE);
}
