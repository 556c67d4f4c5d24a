/* Lines saved runs up in time, so that rows of one interval from several files come together. */
#pragma once

#include "saved/saved.h"

/* The rows of one span or label. */
struct joined_column {
	/* Spans are numbered in the order in which the files name them. */
	uint32_t span_order;
	const char *span;
	const char *label;
};

struct joined_row {
	/* The time, cut down to a multiple of the interval and divided by it. */
	int64_t slot;
	uint32_t column;
	/* Local time since the midnight before the first row. */
	int64_t local_ns;
	/* The row's length, with what the file left open settled by the interval. */
	double seconds;
	const struct saved_run *run;
	const struct saved_row *row;
};

struct joined {
	int64_t interval_ns;
	VEC(struct joined_column) columns;
	/* Sorted by slot, then by column. */
	VEC(struct joined_row) rows;
};

/* `interval_ns` may be 0, for that of the files. The runs must outlive the result. */
int saved_join(const saved_run_list *runs, int64_t interval_ns, struct joined *joined,
	       struct error *err);
void joined_free(struct joined *joined);
