/*
 * The block of the shared memory through which agents track single calls. Its times are in their
 * own clock, and its durations in nanoseconds.
 *
 * An open call is kept in a table of several levels, each four times as large as the one before.
 * It takes the first free place on its way, so the memory follows the number of open calls.
 */
#pragma once

#include "core/agent_memory.h"
#include "core/tracking_abi.h"

enum {
	CALL_LEVELS = 6,
	FIRST_LEVEL_PLACES = 256,
	PLACES_TRIED = 2,
	SLOW_SLOTS_WITH_STACKS = 32,
	MAX_SLOW_SLOTS = 1024,
	PICKED_CALLS = 2048,
};

/* Any other state of a slot is its call's duration, plus SLOT_IS_FULL. */
enum { SLOT_IS_FREE, SLOT_IS_BUSY, SLOT_IS_FULL };

struct kept_call {
	/* Of the thread that started it. */
	uint64_t owner_id;
	struct allocation_counts allocated_before;
	struct tracked_call call;
};

struct call_tracking {
	struct slow_control slow;
	/* 0 without --slow. When all are full, a slower call takes the place of the quickest. */
	uint32_t slow_slot_count;
	/* Each is an array of refs to a `struct kept_call`. */
	block_ref levels[CALL_LEVELS];

	/* Calls whose allocations are unknown. */
	uint64_t unweighed_count __attribute__((aligned(BLOCK_ALIGNMENT)));
	uint64_t picked_count;
	uint64_t slot_states[MAX_SLOW_SLOTS];
	block_ref slow_slots[MAX_SLOW_SLOTS];
	struct {
		/* Its place in the order, from 1 up. Written last. */
		uint64_t number;
		struct picked_call call;
	} picked[PICKED_CALLS];
} __attribute__((aligned(BLOCK_ALIGNMENT)));

SHARED size_t level_places(uint32_t level)
{
	return (size_t)FIRST_LEVEL_PLACES << 2 * level;
}

SHARED size_t slow_slot_bytes(uint32_t index)
{
	return index < SLOW_SLOTS_WITH_STACKS ? sizeof(struct slow_event_with_stack)
					      : offsetof(struct slow_event_with_stack, stack);
}

/* Gives the block of a ref, which it may make if `create` is set, or NULL. */
typedef void *block_finder(void *context, block_ref *ref, size_t size, bool create);

/* With `claims`, it takes a free place for the key. The first is the same for a thread's next call.
 */
SHARED struct kept_call *find_kept_call(struct call_tracking *tracking, const struct call_key *key,
					bool claims, block_finder *find, void *context)
{
	uint64_t hash = hash_mix(key->thread_or_position, (uint64_t)key->series << 32);

	for (uint32_t level = 0; level < CALL_LEVELS; level++) {
		size_t count = level_places(level);
		block_ref *places =
			find(context, &tracking->levels[level], count * sizeof(*places), claims);

		for (uint32_t i = 0; places && i < PLACES_TRIED; i++) {
			struct kept_call *kept = find(context, &places[((hash >> 32) + i) % count],
						      sizeof(*kept), claims);

			if (kept && (claims ? !LOAD_ONCE(kept->call.key.start_ns) &&
						      compare_and_swap(&kept->call.key.start_ns, 0,
								       key->start_ns)
					    : is_call_of(&kept->call, key)))
				return kept;
		}
		hash = hash_mix(hash, key->start_ns);
	}
	return NULL;
}

SHARED void release_kept_call(struct kept_call *kept)
{
	kept->call.tid = 0;
	__atomic_store_n(&kept->call.key.start_ns, 0, __ATOMIC_RELEASE);
}
