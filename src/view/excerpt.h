/* Which rows of a long listing to show: those that matter, and a few around each. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

/* In order, with rows that are left out between them. All zeros is an empty one. */
typedef VEC(struct row_range {
	uint64_t start;
	uint64_t end;
}) excerpt;

/* Rows are added in order. Those around it lie within `bounds`, but it need not. */
void excerpt_add(excerpt *shown, uint64_t row, struct row_range bounds);

typedef VEC(uint64_t) row_weights;

/* The least weight of a row that matters: one of the heaviest few dozen. It reorders the list. */
uint64_t least_weight_to_show(row_weights *weights);
