#include "agent/runtime/ring.h"

#include <linux/prctl.h>
#include <sys/syscall.h>

enum {
	/* For signal handlers that come between a check for room and its use. */
	SPARE_ITEMS = 256,
	NAP_NS = 100000,
	SPINS_IN_A_NAP = 400000,
	/* Two to four seconds. */
	MAX_NAPS = 20000,
};

__thread struct thread_ring this_ring __attribute__((tls_model("initial-exec")));

static void open_ring(void)
{
	if (!has_own_slot())
		take_thread_slot();

	uint32_t index = thread_slot_index();

	this_ring.limit = 0;
	COMPILER_BARRIER();
	this_ring.ring = index < MAX_RINGS ? find_or_allocate_block(&this_thread.slot->ring,
								    ring_bytes(index))
					   : NULL;
	this_ring.capacity = ring_capacity(index);
	this_ring.name[0] = this_ring.name[1] = 0;
	this_ring.is_introduced = this_ring.is_dropping = false;
	COMPILER_BARRIER();
	this_ring.generation = this_thread.generation;
}

static uint64_t full_at(void)
{
	return __atomic_load_n(&this_ring.ring->tail, __ATOMIC_ACQUIRE) + this_ring.capacity -
	       SPARE_ITEMS;
}

static bool wait_for_writer(void)
{
	static const struct timespec nap = {0, NAP_NS};

	for (int naps = 0; LOAD_ONCE(this_ring.ring->head) >= full_at(); naps++) {
		if (this_ring.is_dropping || naps == MAX_NAPS || !tracer_is_there())
			return false;
		if (safe_syscall(SYS_nanosleep, (long)&nap, 0, 0, 0, 0) < 0)
			for (int spin = 0; spin < SPINS_IN_A_NAP; spin++)
				COMPILER_BARRIER();
	}
	return true;
}

static void tell_name(bool even_if_unchanged)
{
	uint64_t name[2] = {0};

	safe_syscall(SYS_prctl, PR_GET_NAME, (long)name, 0, 0, 0);
	if (!even_if_unchanged && name[0] == this_ring.name[0] && name[1] == this_ring.name[1])
		return;
	this_ring.name[0] = name[0];
	this_ring.name[1] = name[1];
	ring_put_long(ITEM_NAME, runtime_now(), name[0], name[1]);
}

static void introduce_thread(void)
{
	uint64_t tid = thread_id();

	this_ring.first_head = this_ring.ring->head;
	ring_put(ITEM_THREAD, runtime_now(), (uint64_t)runtime.identity->pid << 32 | tid);
	this_ring.is_introduced = true;
}

bool ring_make_room(void)
{
	if (!tracer_is_there())
		return false;
	if (!this_ring.generation || this_ring.generation != runtime.identity->generation)
		open_ring();
	if (!this_ring.ring) {
		__sync_fetch_and_add(&runtime.shared->losses.to_threads, 1);
		return false;
	}
	if (!wait_for_writer()) {
		this_ring.is_dropping = true;
		add_on_this_thread(&this_ring.ring->lost, 1);
		return false;
	}
	if (!this_ring.is_introduced)
		introduce_thread();
	if (this_ring.is_dropping)
		ring_put(ITEM_LOSS, runtime_now(), 0);
	this_ring.is_dropping = false;
	tell_name(false);

	/* Threads name themselves early, so look again each time that the count has doubled. */
	uint64_t next_look = 2 * this_ring.ring->head - this_ring.first_head;

	this_ring.limit = next_look < full_at() ? next_look : full_at();
	return true;
}

void ring_tell_time(void)
{
	if (this_ring.generation && this_ring.generation == runtime.identity->generation &&
	    this_ring.ring && (ring_has_room() || (!this_ring.is_dropping && ring_make_room())))
		tell_name(true);
}

void ring_close(void)
{
	ring_tell_time();
	this_ring.limit = 0;
	COMPILER_BARRIER();
	this_ring.generation = 0;
}
