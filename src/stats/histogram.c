#include "stats/histogram.h"

#include <sys/param.h>

static uint64_t clamp(uint64_t value, uint64_t lowest, uint64_t highest)
{
	return MIN(MAX(value, lowest), highest);
}

uint32_t bucket_index(uint64_t duration_ns)
{
	uint32_t octave = bucket_octave(duration_ns);

	return octave * OCTAVE_SLOTS + bucket_slot(duration_ns, octave);
}

/* The slot after the last of an octave starts where the next octave does. */
static uint64_t slot_start_ns(uint32_t octave, uint32_t slot)
{
	if (octave == 0)
		return slot;

	uint32_t shift = octave - 1;
	uint64_t start_ns = ((1ULL << OCTAVE_BITS) + slot) << shift;

	if (octave < MILLISECOND_OCTAVE)
		return start_ns;

	uint64_t split_ns = 1000000ULL << (octave - MILLISECOND_OCTAVE);
	uint32_t slot_of_split = bucket_slot(split_ns, octave);

	if (slot < slot_of_split)
		return start_ns;
	return slot == slot_of_split ? split_ns : start_ns - (1ULL << shift);
}

uint64_t bucket_lowest_ns(uint32_t index)
{
	return slot_start_ns(index / OCTAVE_SLOTS, index % OCTAVE_SLOTS);
}

uint64_t bucket_highest_ns(uint32_t index)
{
	return slot_start_ns(index / OCTAVE_SLOTS, index % OCTAVE_SLOTS + 1) - 1;
}

uint64_t bucket_middle_ns(uint32_t index)
{
	return bucket_lowest_ns(index) + (bucket_highest_ns(index) - bucket_lowest_ns(index)) / 2;
}

void histogram_add_bucket(struct histogram *histogram, uint32_t index, uint64_t count)
{
	size_t at = VEC_LOWER_BOUND(bucket, histogram->buckets, bucket->index < index);

	if (count == 0)
		return;
	if (at == histogram->buckets.count || histogram->buckets.items[at].index != index)
		VEC_INSERT(histogram->buckets, at)->index = index;
	histogram->buckets.items[at].count += count;
	histogram->count += count;
}

/* Call it before the buckets are added. */
static void widen(struct histogram *histogram, uint64_t min_ns, uint64_t max_ns)
{
	histogram->min_ns = histogram->count ? MIN(histogram->min_ns, min_ns) : min_ns;
	histogram->max_ns = histogram->count ? MAX(histogram->max_ns, max_ns) : max_ns;
}

bool octave_is_consistent(const struct octave *octave)
{
	uint64_t count = 0;

	for (uint32_t slot = 0; slot < OCTAVE_SLOTS; slot++)
		count += octave->slots[slot];
	return count == octave->count;
}

void histogram_add_octave(struct histogram *histogram, uint32_t number, const struct octave *octave)
{
	uint32_t base = number * OCTAVE_SLOTS;
	uint32_t first = 0;
	uint32_t last = OCTAVE_SLOTS - 1;

	while (first < OCTAVE_SLOTS && !octave->slots[first])
		first++;
	if (first == OCTAVE_SLOTS)
		return;
	while (!octave->slots[last])
		last--;
	widen(histogram,
	      clamp(~octave->inverted_min_ns, bucket_lowest_ns(base + first),
		    bucket_highest_ns(base + first)),
	      clamp(octave->max_ns, bucket_lowest_ns(base + last), bucket_highest_ns(base + last)));
	for (uint32_t slot = first; slot <= last; slot++)
		if (octave->slots[slot])
			histogram_add_bucket(histogram, base + slot, octave->slots[slot]);
	histogram->sum_ns += octave->sum_ns;
}

void histogram_merge(struct histogram *histogram, const struct histogram *other)
{
	if (other->count)
		widen(histogram, other->min_ns, other->max_ns);
	VEC_FOR (bucket, other->buckets)
		histogram_add_bucket(histogram, bucket->index, bucket->count);
	histogram->sum_ns += other->sum_ns;
}

/* An extreme is known if it is a new record. Otherwise its bucket and the mean bound it. */
static void estimate_extremes(struct histogram *gained, const struct histogram *now,
			      const struct histogram *before)
{
	uint32_t first = gained->buckets.items[0].index;
	uint32_t last = gained->buckets.items[gained->buckets.count - 1].index;
	uint64_t mean_ns = gained->sum_ns / gained->count;
	uint64_t min_ns = MIN(MAX(bucket_middle_ns(first), now->min_ns), mean_ns);
	uint64_t max_ns = MAX(MIN(bucket_middle_ns(last), now->max_ns), mean_ns);

	if (gained->count == 1)
		min_ns = max_ns = mean_ns;
	if (!before->count || now->min_ns < before->min_ns)
		min_ns = now->min_ns;
	if (!before->count || now->max_ns > before->max_ns)
		max_ns = now->max_ns;
	gained->min_ns = clamp(min_ns, bucket_lowest_ns(first), bucket_highest_ns(first));
	gained->max_ns = clamp(max_ns, bucket_lowest_ns(last), bucket_highest_ns(last));
}

struct histogram histogram_since(const struct histogram *now, const struct histogram *before)
{
	struct histogram gained = {.sum_ns = now->sum_ns - MIN(before->sum_ns, now->sum_ns)};
	size_t at = 0;

	VEC_FOR (bucket, now->buckets) {
		uint64_t earlier = 0;

		for (;
		     at < before->buckets.count && before->buckets.items[at].index <= bucket->index;
		     at++)
			if (before->buckets.items[at].index == bucket->index)
				earlier = before->buckets.items[at].count;
		if (bucket->count > earlier)
			histogram_add_bucket(&gained, bucket->index, bucket->count - earlier);
	}
	if (gained.count && gained.buckets.count)
		estimate_extremes(&gained, now, before);
	return gained;
}

void histogram_free(struct histogram *histogram)
{
	VEC_FREE(histogram->buckets);
}

uint64_t histogram_percentile_ns(const struct histogram *histogram, unsigned per_mille)
{
	uint64_t rank = (uint64_t)(((unsigned __int128)histogram->count * per_mille + 999) / 1000);
	uint64_t seen = 0;

	if (rank >= histogram->count)
		return histogram->max_ns;
	if (rank <= 1)
		return histogram->min_ns;
	VEC_FOR (bucket, histogram->buckets) {
		seen += bucket->count;
		if (seen >= rank)
			return clamp(bucket_middle_ns(bucket->index), histogram->min_ns,
				     histogram->max_ns);
	}
	return histogram->max_ns;
}
