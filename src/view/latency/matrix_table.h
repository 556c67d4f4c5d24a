/* The throughput and latency matrices. Rows are spooled to a file, so memory stays flat. */
#pragma once

#include "view/latency/view.h"

enum matrix_kind { MATRIX_THROUGHPUT, MATRIX_LATENCY };

struct matrix_cell {
	uint64_t count;
	/* NAN where there is none. */
	double rate;
	double latency_ns;
};

struct matrix;

/* `options` must outlive it. */
struct matrix *matrix_new(const struct view_options *options, bool shows_milliseconds,
			  struct error *err);
void matrix_free(struct matrix *matrix);
DEFINE_CLEANUP(struct matrix, matrix_free)

/* Finds or adds a column. Columns are shown by `order`, then by label. */
uint32_t matrix_column(struct matrix *matrix, uint32_t order, const char *span, const char *label);
size_t matrix_column_count(const struct matrix *matrix);

/* The cell for `count` calls in `seconds`. With no sum, as for instant events, pass NAN. */
struct matrix_cell matrix_cell_of(const struct view_options *options, uint64_t count,
				  double seconds, double sum_ns, double latency_ns);
void matrix_set(struct matrix *matrix, uint32_t column, struct matrix_cell cell);
/* Ends a row. Its cells that were not set show as no calls if `has_no_gaps`, else as gaps. */
int matrix_end_row(struct matrix *matrix, int64_t time_of_day_ns, bool has_no_gaps,
		   struct error *err);

struct matrix_window {
	/* The latest rows to show, up to MATRIX_RECENT_ROWS; 0 for all. */
	size_t rows;
	/* Lines are cut to this width; 0 for no limit. */
	size_t columns;
	bool has_title;
	bool has_header;
};

enum { MATRIX_RECENT_ROWS = 64 };

/* Returns how many lines it printed, or -1. */
int matrix_print(struct matrix *matrix, enum matrix_kind kind, struct matrix_window window,
		 FILE *out, struct error *err);
/* Both tables, whole. */
int matrix_print_all(struct matrix *matrix, FILE *out, struct error *err);
