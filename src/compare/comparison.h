/* Two runs side by side: a figure before and after, for each function or span. */
#pragma once

#include "base/name_table.h"
#include "profile/profile.h"
#include "saved/saved.h"
#include "trace/function_table.h"

enum figure_unit { FIGURE_COUNT, FIGURE_NS, FIGURE_RATE, FIGURE_MEAN };

enum certainty { IS_CLEAR, TOO_FEW_CALLS, TOO_FEW_INTERVALS, WITHIN_NOISE };

struct compared_row {
	/* Borrowed from the comparison. */
	const char *name;
	const char *metric;
	enum figure_unit unit;
	/* Before and after. NAN for a side that does not have it. */
	double values[2];
	enum certainty certainty;
	bool is_total;
	bool is_of_span;
	/* Many of the later runs lack it. */
	bool is_often_missing;
	/* A clear rise of it is a regression. */
	bool is_gate;
};

/* All zeros is an empty one. The total, if there is one, comes first, and then the largest changes.
 */
struct comparison {
	struct name_table names;
	VEC(struct compared_row) rows;
	/* Some span was judged by one run a side. */
	bool is_blind_to_drift;
};

enum { GATES_ALLOCATIONS = 1 << STATISTIC_COUNT };

/* What a regression in saved runs is. All zeros gates the usual figures of every span. */
struct gate_choice {
	/* A bit for each enum statistic, and GATES_ALLOCATIONS. */
	unsigned figures;
	/* As for -b and -f. */
	const string_list *spans;
	pattern_list *functions;
};

/* `event` is in both. */
void compare_profiles(struct comparison *comparison, struct profile *profiles, const char *event);
/* After that, if only parts were counted. With `is_per_call` a side may have at most one. */
void compare_parts(struct comparison *comparison, const struct profile *profiles, bool is_per_call);
void compare_recordings(struct comparison *comparison, const function_table *tables,
			bool counts_ticks);
/* Fails if a pattern of the gate matches no span. */
int compare_saved_runs(struct comparison *comparison, const saved_run_list *runs,
		       const struct gate_choice *gate, struct error *err);
void comparison_free(struct comparison *comparison);

/* A missing side counts as 0. */
double row_difference(const struct compared_row *row);
/* NAN without both sides, and infinite for a rise from 0. */
double row_percent(const struct compared_row *row);
bool row_has_regressed(const struct compared_row *row, double above_percent);
bool row_is_gone(const struct compared_row *row);
