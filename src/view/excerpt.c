#include "view/excerpt.h"

#include <sys/param.h>

enum { CONTEXT_ROWS = 2, LONGEST_FILLED_GAP = 8, MOST_HEAVY_ROWS = 40 };

void excerpt_add(excerpt *shown, uint64_t row, struct row_range bounds)
{
	struct row_range range = {row, row + 1};
	bool is_inside = row >= bounds.start && row < bounds.end;

	if (is_inside)
		range = (struct row_range){row - MIN(row - bounds.start, CONTEXT_ROWS),
					   MIN(row + 1 + CONTEXT_ROWS, bounds.end)};
	if (shown->count > 0 &&
	    range.start <= VEC_LAST(*shown)->end + (is_inside ? LONGEST_FILLED_GAP : 0))
		VEC_LAST(*shown)->end = range.end;
	else
		*VEC_ADD(*shown) = range;
}

uint64_t least_weight_to_show(row_weights *weights)
{
	if (weights->count <= MOST_HEAVY_ROWS)
		return 1;
	vec_sort_by(weights->items, weights->count, sizeof(*weights->items), 0);

	uint64_t first_left_out = weights->items[weights->count - MOST_HEAVY_ROWS - 1];

	/* Rows that weigh the same are shown together or not at all. */
	return MAX(MIN(first_left_out + 1, *VEC_LAST(*weights)), 1);
}
