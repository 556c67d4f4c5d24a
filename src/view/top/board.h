/* What `top` knows of each span: its last interval, its recent past and its slow calls. */
#pragma once

#include "stats/call_report.h"
#include "stats/snapshot.h"

enum { HISTORY = 120, POWERS = 48, KEPT_SLOW_CALLS = 8, KEPT_LABELS = 32 };

enum board_column {
	COLUMN_NAME,
	COLUMN_RATE,
	COLUMN_MEAN,
	COLUMN_P50,
	COLUMN_P99,
	COLUMN_MAX,
	COLUMN_IN_FLIGHT,
	COLUMN_SHARE,
	/* Of a mean call. */
	COLUMN_ALLOCATIONS,
	COLUMN_BYTES,
	COLUMN_COUNT
};

struct moment {
	/* 0 with no calls. */
	double p99_ns;
	/* Calls by the power of two of their nanoseconds. */
	uint32_t counts[POWERS];
};

struct label_line {
	char *text;
	double rate;
	double p99_ns;
};

struct board_row {
	/* Printable. */
	char *name;
	uint32_t span_index;
	/* NAN where there is none. The share is of one thread's time, in percent. */
	double figures[COLUMN_COUNT];
	uint64_t lost;
	bool has_inlined_calls;
	/* A ring, in step with the board's `moment_count`. */
	struct moment *history;
	/* Busiest first. */
	VEC(struct label_line) labels;
	/* Latest first. */
	string_list slow_calls;
};

/* All zeros is an empty one. */
struct board {
	/* By span. */
	VEC(struct board_row) rows;
	size_t moment_count;
	bool has_allocations;
	/* An estimate of what the probes cost the target. */
	double cost_ns_per_second;
};

static inline enum board_column board_column_count(const struct board *board)
{
	return board->has_allocations ? COLUMN_COUNT : COLUMN_ALLOCATIONS;
}

void board_add_span(struct board *board, uint32_t span_index, const char *name);
void board_add_interval(struct board *board, const struct snapshot *interval,
			const struct snapshot *total);
void board_add_calls(struct board *board, const struct call_reports *calls);
void board_free(struct board *board);

/* `age` 0 is the last interval. NULL if that is before the start. */
const struct moment *board_moment(const struct board *board, const struct board_row *row,
				  size_t age);
