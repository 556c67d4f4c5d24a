/* A sparse histogram of durations, with the buckets of bucket.h. All zeros is an empty one. */
#pragma once

#include "base/memory.h"
#include "core/bucket.h"

struct bucket {
	/* octave * OCTAVE_SLOTS + slot */
	uint32_t index;
	uint64_t count;
};

struct histogram {
	uint64_t count;
	uint64_t sum_ns;
	/* Meaningless while `count` is 0. */
	uint64_t min_ns;
	uint64_t max_ns;
	/* The non-empty ones, in order. */
	VEC(struct bucket) buckets;
};

uint32_t bucket_index(uint64_t duration_ns);
uint64_t bucket_lowest_ns(uint32_t index);
uint64_t bucket_highest_ns(uint32_t index);
uint64_t bucket_middle_ns(uint32_t index);

/* Adds to one bucket and to `count`, and leaves the sum and the extremes to the caller. */
void histogram_add_bucket(struct histogram *histogram, uint32_t index, uint64_t count);
/* Adds what an engine counted. It trusts the slots, and holds the rest to what they allow. */
void histogram_add_octave(struct histogram *histogram, uint32_t number,
			  const struct octave *octave);
void histogram_merge(struct histogram *histogram, const struct histogram *other);
/* The calls that `now` has gained since `before`. Extremes that it cannot know are within 1%. */
struct histogram histogram_since(const struct histogram *now, const struct histogram *before);
void histogram_free(struct histogram *histogram);

/* Whether `count` and `sum_ns` were copied between calls, not in the middle of one. */
bool octave_is_consistent(const struct octave *octave);

/* Needs at least one call. It is by nearest rank; 999 is the 99.9th. */
uint64_t histogram_percentile_ns(const struct histogram *histogram, unsigned per_mille);
