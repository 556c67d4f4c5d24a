/* The saved output of latency runs, read back from text, JSON or CSV. */
#pragma once

#include "base/json.h"
#include "base/messages.h"
#include "base/name_table.h"
#include "stats/figures.h"

enum bucket_detail {
	BUCKETS_NONE,
	/* Only the printed rows, each a factor of two wide. */
	BUCKETS_COARSE,
	BUCKETS_FINE,
};

/* One span or label in one interval. A number that the file does not give is NAN. */
struct saved_row {
	size_t line;
	/* These two point into the run's `names`. */
	const char *span;
	const char *label;
	/* Since 1970 in a run with dates; else since the local midnight before the run's start. */
	int64_t time_ns;
	double seconds;
	/* How far a rate that `seconds` was worked out from may be off, having been rounded. */
	double rate_error;
	/* The -i of its run, if JSON or CSV has told it; else 0. */
	int64_t interval_ns;
	/* For the difference of two cumulative lines: the time between them. */
	int64_t step_ns;
	struct figures figures;
	enum bucket_detail detail;
	/* As the file states them, which is better than what its buckets tell. */
	double sum_ns;
	double statistics_ns[STATISTIC_COUNT];
};

struct saved_run {
	const char *path;
	bool has_dates;
	bool has_milliseconds;
	/* 0 if the file does not tell, and its times do not either. */
	int64_t interval_ns;
	/* Its --time; NULL if the file does not tell. */
	char *timed;
	/* In the order of the file. */
	VEC(struct saved_row) rows;
	struct name_table names;
};

typedef VEC(struct saved_run) saved_run_list;

struct saved_options {
	/* Buckets take most of the memory, and only percentiles need them. */
	bool keeps_buckets;
	/* Also warns of a run that lacks whole lines, as one does that still goes on. */
	bool wants_whole_runs;
	/* For text that has no times; 0 refuses it. */
	int64_t interval_ns;
	struct messages *messages;
	/* What messages call the file, if not by its path. */
	const char *title;
	/* If set, gets the rows of JSON and CSV instead of the runs, and other objects with no row.
	 */
	void (*take_object)(void *context, json_t *object, const struct saved_row *row);
	void *context;
};

/* Appends the runs of one file; "-" is standard input. `path` must outlive them. */
int saved_read(const char *path, const struct saved_options *options, saved_run_list *runs,
	       struct error *err);
/* Fails unless all have the --time of `*first`. If that is NULL, it becomes the first that tells.
 */
int saved_check_timed_alike(const saved_run_list *runs, const struct saved_run **first,
			    struct error *err);
void saved_run_list_free(saved_run_list *runs);
