#include "agent/runtime/ring.h"

#include <linux/prctl.h>
#include <sys/syscall.h>

#include "agent/runtime/heartbeat.h"

enum {
	/* For signal handlers that come between a check for room and its use. */
	SPARE_ITEMS = 256,
	NAP_NS = 100000,
	SPINS_IN_A_NAP = 400000,
	/* Two to four seconds, for a writer that runs and still takes nothing. */
	MAX_NAPS = 20000,
};

/* Each ring takes a smaller part of the room that is left, so that later threads get one too. */
static uint32_t choose_capacity(uint32_t index)
{
	uint32_t capacity = index < LARGE_RINGS ? LARGE_RING_ITEMS : SMALL_RING_ITEMS;
	uint64_t most_bytes = room_left() / (16 + 2 * index);

	while (capacity > LEAST_RING_ITEMS && ring_bytes(capacity) > most_bytes)
		capacity /= 2;
	return capacity;
}

static struct ring *find_ring(struct thread_state *thread, uint32_t index)
{
	uint32_t chosen = choose_capacity(index);

	thread->ring.capacity =
		__sync_val_compare_and_swap(&thread->slot->ring_capacity, 0, chosen) ?: chosen;

	struct ring *ring =
		find_or_allocate_block(&thread->slot->ring, ring_bytes(thread->ring.capacity));

	if (ring) {
		compare_and_swap(&ring->tail, 0, FIRST_RING_POSITION);
		compare_and_swap(&ring->head, 0, FIRST_RING_POSITION);
	}
	return ring;
}

static void open_ring(struct thread_state *thread)
{
	if (!has_slot(thread))
		take_thread_slot(thread);

	uint32_t index = thread_slot_index(thread);

	thread->ring.limit = 0;
	COMPILER_BARRIER();
	thread->ring.shared = index < MAX_RINGS ? find_ring(thread, index) : NULL;
	thread->ring.name[0] = thread->ring.name[1] = 0;
	thread->ring.is_introduced = thread->ring.is_dropping = false;
	COMPILER_BARRIER();
	thread->ring.generation = runtime.identity->generation;
}

static uint64_t full_at(struct thread_state *thread)
{
	return __atomic_load_n(&thread->ring.shared->tail, __ATOMIC_ACQUIRE) +
	       thread->ring.capacity - SPARE_ITEMS;
}

static bool wait_for_writer(struct thread_state *thread)
{
	static const struct timespec nap = {0, NAP_NS};
	struct beat_watch watch = {0};

	for (int naps = 0; LOAD_ONCE(thread->ring.shared->head) >= full_at(thread); naps++) {
		if (thread->ring.is_dropping || naps == MAX_NAPS ||
		    !watch_beats(&watch, NAP_NS / 1000))
			return false;
		if (safe_syscall(SYS_nanosleep, (long)&nap, 0, 0, 0, 0) < 0)
			for (int spin = 0; spin < SPINS_IN_A_NAP; spin++)
				COMPILER_BARRIER();
	}
	return true;
}

static void tell_name(struct thread_state *thread, bool even_if_unchanged)
{
	uint64_t name[2] = {0};

	safe_syscall(SYS_prctl, PR_GET_NAME, (long)name, 0, 0, 0);
	if (!even_if_unchanged && name[0] == thread->ring.name[0] &&
	    name[1] == thread->ring.name[1])
		return;
	thread->ring.name[0] = name[0];
	thread->ring.name[1] = name[1];
	ring_put_long(thread, ITEM_NAME, runtime_now(), name[0], name[1]);
}

static void introduce_thread(struct thread_state *thread)
{
	uint64_t tid = thread_id(thread);

	thread->ring.first_head = thread->ring.shared->head;
	ring_put(thread, ITEM_THREAD, runtime_now(), (uint64_t)pid_of_thread(thread) << 32 | tid);
	thread->ring.is_introduced = true;
}

void share_state_with_child(void)
{
	struct thread_state *thread = own_thread();

	if (!has_slot(thread))
		take_thread_slot(thread);
	thread->sharing = SHARED_AT_ONCE;
	thread->ring.limit = 0;
	runtime.has_concurrent_child = true;
}

bool is_concurrent_child(const struct thread_state *thread)
{
	static bool was_told;

	if (thread->sharing != SHARED_AT_ONCE || !has_slot(thread) || !pid_if_child())
		return false;
	post_notice_once(&was_told, NOTICE_CONCURRENT_CHILD);
	return true;
}

bool ring_make_room(struct thread_state *thread)
{
	if (!tracer_is_there() || is_concurrent_child(thread))
		return false;
	if (thread->sharing == SHARED_IN_TURN)
		take_thread_slot(thread);
	if (!thread->ring.generation || thread->ring.generation != runtime.identity->generation)
		open_ring(thread);
	if (!thread->ring.shared) {
		__sync_fetch_and_add(&runtime.shared->lost_events, 1);
		return false;
	}
	if (!wait_for_writer(thread)) {
		thread->ring.is_dropping = true;
		add_on_this_thread(&thread->ring.shared->lost, 1);
		return false;
	}
	if (!thread->ring.is_introduced)
		introduce_thread(thread);
	if (thread->ring.is_dropping)
		ring_put(thread, ITEM_LOSS, runtime_now(), 0);
	thread->ring.is_dropping = false;
	tell_name(thread, false);
	/* The limit stays 0, since each event must ask whose it is. */
	if (thread->sharing)
		return true;

	/* Threads name themselves early, so look again each time that the count has doubled. */
	uint64_t next_look = 2 * thread->ring.shared->head - thread->ring.first_head;

	thread->ring.limit = next_look < full_at(thread) ? next_look : full_at(thread);
	COMPILER_BARRIER();
	/* The ring may have been emptied during the wait, and would then be filled anew. */
	if (!tracer_is_there())
		thread->ring.limit = 0;
	return true;
}

void ring_tell_time(struct thread_state *thread)
{
	if (ring_if_open(thread) &&
	    (ring_has_room(thread) || (!thread->ring.is_dropping && ring_make_room(thread))))
		tell_name(thread, true);
}

void ring_close(struct thread_state *thread)
{
	ring_tell_time(thread);
	thread->ring.limit = 0;
	COMPILER_BARRIER();
	thread->ring.generation = 0;
}
