/* What the shared headers need to compile alike for BPF, the agent and the host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHARED static inline __attribute__((always_inline, unused))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define LOAD_ONCE(place) (*(const volatile __typeof__(place) *)&(place))
#define COMPILER_BARRIER() __asm__ volatile("" ::: "memory")

/* Hides a value's origin from the compiler, which would drop bounds that the verifier needs. */
#ifdef __bpf__
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#else
#define OPAQUE(value) ((void)0)
#endif

/* The verifier follows the branches of a global function once, and not at each call. */
#ifdef __bpf__
#define VERIFIED_ONCE __attribute__((noinline))
#else
#define VERIFIED_ONCE SHARED
#endif

SHARED bool compare_and_swap(uint64_t *place, uint64_t expected, uint64_t wanted)
{
	return __sync_val_compare_and_swap(place, expected, wanted) == expected;
}

SHARED void raise_to(uint64_t *highest, uint64_t value)
{
	if (LIKELY(LOAD_ONCE(*highest) >= value))
		return;
	/* BPF needs a bound. Each failed round means that another call set a new record. */
	for (uint32_t round = 0; round < 16; round++) {
		uint64_t seen = LOAD_ONCE(*highest);

		if (seen >= value || compare_and_swap(highest, seen, value))
			return;
	}
}

/* Stores `value` after every earlier write. */
SHARED void publish(uint64_t *place, uint64_t value)
{
#ifdef __bpf__
	__sync_lock_test_and_set(place, value);
#else
	__atomic_store_n(place, value, __ATOMIC_RELEASE);
#endif
}

#define GOLDEN_MULTIPLIER 0x9e3779b97f4a7c15ULL

SHARED uint64_t hash_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * GOLDEN_MULTIPLIER;
	return hash ^ (hash >> 29);
}

/* From the top of the product: only those bits depend on all of `key`. */
SHARED uint32_t slot_for_key(uint64_t key, uint32_t slot_count)
{
	return (uint32_t)((key * GOLDEN_MULTIPLIER >> 32) * slot_count >> 32);
}
