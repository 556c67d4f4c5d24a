#include "agent/runtime/counts.h"

enum { LARGEST_STEP_BYTES = 256 * 1024, STEPS_IN_THE_ROOM = 512, FREE_STEPS = 32 };

/*
 * Counts a use, and says if it has earned the thread a block of its own. The first 8 MB of those
 * are free. From there the uses that it takes grow with the square of the memory: 1,024 at 16 MB,
 * and 50,000 at 64 MB. So memory grows ever more slowly, and a hot series still gets its own soon.
 * With little room, the steps are smaller.
 */
SHARED bool earn_own_block(struct series_block *block)
{
	if (!block)
		return false;

	uint32_t step_bytes = (uint32_t)(LOAD_ONCE(runtime.shared->room_bytes) / STEPS_IN_THE_ROOM);
	uint32_t own_bytes = (uint32_t)LOAD_ONCE(runtime.shared->own_counts_bytes);
	uint64_t steps =
		own_bytes / (step_bytes < LARGEST_STEP_BYTES ? step_bytes + 1 : LARGEST_STEP_BYTES);

	steps = steps > FREE_STEPS ? steps - FREE_STEPS : 0;
	if (block->common_uses++ < steps * steps)
		return false;
	block->common_uses = 0;
	return true;
}

SHARED struct series_counts *common_counts(uint32_t series)
{
	struct series_page *page =
		reach_block(&runtime.shared->common_pages[series / SERIES_IN_A_PAGE], sizeof(*page),
			    FOR_COMMON_COUNTS);

	return page ? reach_block(&page->series[series % SERIES_IN_A_PAGE],
				  sizeof(struct series_counts), FOR_COMMON_COUNTS)
		    : NULL;
}

SHARED struct series_counts *earned_counts(struct series_block *block)
{
	return earn_own_block(block)
		       ? reach_block(&block->counts, sizeof(struct series_counts), FOR_SPEED)
		       : NULL;
}

struct series_counts *counts_to_use(struct series_block *block, uint32_t series)
{
	return earned_counts(block) ?: common_counts(series);
}

/* `counts` may be NULL. */
SHARED void add_to_counter(struct series_counts *counts, uint32_t series, enum counter counter,
			   int64_t change)
{
	uint32_t place = series_place(series, SPANS_WITH_SPARE_COUNTERS);

	/* Else the lack of memory is a gap already. */
	if (counts || place != UINT32_MAX)
		__sync_fetch_and_add(counts ? &counts->counters.of[counter]
					    : &runtime.shared->spare_counters[place].of[counter],
				     (uint64_t)change);
}

OUT_OF_LINE void count_without_own(struct series_block *block, uint32_t series,
				   enum counter counter, int64_t change)
{
	add_to_counter(own_counts(block) ?: earned_counts(block) ?: common_counts(series), series, counter, change);
}

SLOW_PATH void count_slowly(struct series_block *block, uint32_t series, enum counter counter,
			    int64_t change)
{
	count_without_own(block, series, counter, change);
}

SLOW_PATH void count_one_slowly(struct series_block *block, enum counter counter)
{
	count_without_own(block, block->series, counter, 1);
}

SHARED struct octave *octave_in(struct series_counts *counts, bool is_poll, uint32_t number,
				enum block_use use)
{
	block_ref *octaves =
		counts && is_poll ? reach_block(&counts->poll_octaves, sizeof(counts->octaves), use)
				  : (block_ref *)counts;

	return octaves ? reach_block(&octaves[number], sizeof(struct octave), use) : NULL;
}

_Static_assert(offsetof(struct series_counts, octaves) == 0, "the cast above");

SLOW_PATH void add_duration_slowly(struct series_block *block, uint32_t series, bool is_poll,
				   uint64_t duration_ns)
{
	uint32_t number = bucket_octave(duration_ns);
	struct octave *octave = octave_in(earned_counts(block), is_poll, number, FOR_SPEED);

	if (!octave) {
		struct series_counts *common = common_counts(series);

		octave = octave_in(common, is_poll, number, FOR_COMMON_COUNTS);
		if (!octave) {
			add_to_counter(common, series, COUNT_DROPPED, 1);
			return;
		}
	}
	raise_to(&octave->max_ns, duration_ns);
	raise_to(&octave->inverted_min_ns, ~duration_ns);
	__sync_fetch_and_add(&octave->slots[bucket_slot(duration_ns, number)], 1);
	__sync_fetch_and_add(&octave->sum_ns, duration_ns);
	__sync_fetch_and_add(&octave->count, 1);
}
