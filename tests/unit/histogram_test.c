#include "unit.h"

#include <math.h>
#include <sys/param.h>

#include "stats/histogram.h"

#define HOUR_NS 3600000000000ULL

/* Evenly spread over the orders of magnitude. */
static uint64_t random_duration(uint64_t *seed, uint64_t lowest, uint64_t highest)
{
	double share = (double)random_below(seed, 1000000007) / 1000000007;

	return (uint64_t)((double)lowest * pow((double)highest / (double)lowest, share));
}

static void add_call(struct histogram *histogram, uint64_t duration_ns)
{
	struct octave octave = {1, duration_ns, ~duration_ns, duration_ns, {0}};

	octave.slots[bucket_slot(duration_ns, bucket_octave(duration_ns))] = 1;
	assert_true(octave_is_consistent(&octave));
	histogram_add_octave(histogram, bucket_octave(duration_ns), &octave);
}

static void assert_within_one_percent(uint64_t estimate, uint64_t exact)
{
	assert_in_range(estimate, exact - exact / 100, exact + exact / 100);
}

static void buckets_cover_every_duration_without_gaps(void **state)
{
	uint32_t previous = 0;

	for (uint64_t lowest = 0;;) {
		uint32_t index = bucket_index(lowest);
		uint64_t highest = bucket_highest_ns(index);

		assert_true(lowest == 0 || index > previous);
		assert_int_equal(bucket_lowest_ns(index), lowest);
		assert_int_equal(bucket_index(highest), index);
		if (highest == UINT64_MAX)
			break;
		previous = index;
		lowest = highest + 1;
	}
}

static void no_bucket_straddles_a_printed_row(void **state)
{
	for (uint64_t unit_ns = 1; unit_ns <= 1000000; unit_ns *= 1000)
		for (uint64_t edge = unit_ns; edge < UINT64_MAX / 2; edge *= 2)
			assert_int_equal(bucket_lowest_ns(bucket_index(edge)), edge);
}

static void ten_milliseconds_fall_in_the_documented_bucket(void **state)
{
	assert_int_equal(bucket_lowest_ns(bucket_index(10060000)), 9961472);
	assert_int_equal(bucket_highest_ns(bucket_index(10060000)), 10092543);
}

static int compare_durations(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void an_interval_has_exact_sums_and_close_percentiles(void **state)
{
	static const unsigned per_milles[] = {0, 500, 900, 990, 999, 1000};
	struct histogram now = {0};
	uint64_t durations[400];
	uint64_t seed = 1;

	for (int interval = 0; interval < 300; interval++) {
		struct histogram before = {0};
		size_t count = 1 + random_below(&seed, interval % 2 ? 3 : COUNT_OF(durations));
		uint64_t lowest = random_duration(&seed, 100, HOUR_NS);
		uint64_t highest = interval % 3 ? HOUR_NS : lowest + lowest / 50;
		uint64_t sum_ns = 0;

		histogram_merge(&before, &now);
		for (size_t i = 0; i < count; i++) {
			durations[i] = random_duration(&seed, lowest, highest);
			sum_ns += durations[i];
			add_call(&now, durations[i]);
		}
		qsort(durations, count, sizeof(*durations), compare_durations);

		struct histogram gained = histogram_since(&now, &before);

		assert_int_equal(gained.count, count);
		assert_int_equal(gained.sum_ns, sum_ns);
		assert_in_range(sum_ns / count, gained.min_ns, gained.max_ns);
		for (size_t i = 0; i < COUNT_OF(per_milles); i++)
			assert_within_one_percent(
				histogram_percentile_ns(&gained, per_milles[i]),
				durations[MAX((count * per_milles[i] + 999) / 1000, 1) - 1]);
		histogram_free(&before);
		histogram_free(&gained);
	}
	histogram_free(&now);
}

static void the_extremes_of_a_total_are_exact(void **state)
{
	struct histogram total = {0};

	add_call(&total, 10051001);
	add_call(&total, 10090003);
	add_call(&total, 10060000);
	assert_int_equal(total.min_ns, 10051001);
	assert_int_equal(total.max_ns, 10090003);
	histogram_free(&total);
}

RUN_TESTS(TEST(buckets_cover_every_duration_without_gaps), TEST(no_bucket_straddles_a_printed_row),
	  TEST(ten_milliseconds_fall_in_the_documented_bucket),
	  TEST(an_interval_has_exact_sums_and_close_percentiles),
	  TEST(the_extremes_of_a_total_are_exact))
