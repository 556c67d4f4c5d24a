/*
 * The histogram's buckets.
 *
 * Durations under 64 ns form octave 0, with a bucket for each value. Each power of two above is an
 * octave of 64 equal buckets, so the middle of a bucket is within 0.8% of all that it holds.
 *
 * Printed rows end at powers of two in microseconds or milliseconds. 1000 << k is already a bucket
 * edge. 1000000 << k is not, so the bucket that holds it is split there, which makes 65 slots.
 */
#pragma once

#include "core/portable.h"

enum {
	OCTAVE_BITS = 6,
	OCTAVE_SLOTS = (1 << OCTAVE_BITS) + 1,
	OCTAVE_COUNT = 64 - OCTAVE_BITS + 1,
	/* A series' polls are in further octaves, numbered from this one. */
	FIRST_POLL_OCTAVE = OCTAVE_COUNT,
	/* The octave that holds one millisecond. */
	MILLISECOND_OCTAVE = 19 - OCTAVE_BITS + 1,
};

/*
 * The calls of one series that fell in one octave. A writer raises a slot, then `sum_ns`, then
 * `count`; a reader that copies in field order and finds the slots adding up to `count` has a sum
 * of exactly those calls.
 */
struct octave {
	uint64_t count;
	uint64_t sum_ns;
	/* Inverted, so that zeroed memory is a valid empty octave. */
	uint64_t inverted_min_ns;
	uint64_t max_ns;
	uint64_t slots[OCTAVE_SLOTS];
};

SHARED uint32_t floor_log2(uint64_t value)
{
#ifdef __bpf__
	/* BPF cannot count leading zeros, and branches would multiply the verifier's paths. */
	uint64_t log = 0;

	for (uint32_t step = 5; step < 6; step--) {
		uint64_t above = 0 - (value >> (1U << step));

		OPAQUE(above);
		uint64_t shift = (above >> 63) << step;

		value >>= shift;
		log |= shift;
	}
	return (uint32_t)log;
#else
	/* Written so, it is one instruction. */
	return 63 ^ (uint32_t)__builtin_clzll(value | 1);
#endif
}

SHARED uint32_t bucket_octave(uint64_t duration_ns)
{
	return floor_log2(duration_ns | (1U << (OCTAVE_BITS - 1))) - (OCTAVE_BITS - 1);
}

SHARED uint32_t bucket_slot(uint64_t duration_ns, uint32_t octave)
{
	uint32_t slot = (duration_ns >> (octave ? octave - 1 : 0)) & ((1U << OCTAVE_BITS) - 1);

	if (octave >= MILLISECOND_OCTAVE && duration_ns >= 1000000ULL
								   << (octave - MILLISECOND_OCTAVE))
		slot++;
	return slot;
}
