/* A view writes the snapshots of a latency run in one output form. */
#pragma once

#include <stdio.h>

#include "base/messages.h"
#include "stats/call_report.h"
#include "stats/snapshot.h"
#include "stats/statistic.h"
#include "view/table.h"

struct view_options {
	enum format format;
	enum time_unit unit;
	bool is_matrix;
	bool is_summary;
	/* For a matrix: its latency figure, and whether its rate is per second inside the span. */
	enum statistic statistic;
	bool rate_is_busy;
	/* 0 for no limit. */
	size_t top;
};

/* What a view is told of the run when the probes are live. */
struct run_info {
	const char *engine;
	int64_t start_wall_ns;
	/* 0 for one summary at the end. */
	int64_t interval_ns;
	/* provider:name of each span. */
	const char *const *spans;
	const uint32_t *span_indexes;
	size_t span_count;
	/* Each --where; borrowed. */
	string_list conditions;
	bool is_labelled;
	bool counts_allocations;
	bool has_futures;
	/* System calls that a glob has chosen are too many to be among the spans. */
	bool has_more_system_calls;
	enum timed timed;
	/* The target is a command that we launched, which may write to our terminal. */
	bool is_launched;
};

struct view;

struct view_ops {
	/* Of the struct that begins with the view, for view_new. */
	size_t size;
	void (*begin)(struct view *view, const struct run_info *run);
	/* `total` counts from the start of the run up to the end of `interval`. */
	int (*interval)(struct view *view, const struct snapshot *interval,
			const struct snapshot *total, struct error *err);
	/* Slow calls come after their interval, and stuck ones at any time. */
	void (*calls)(struct view *view, const struct call_reports *calls);
	/* The user has been warned of it. Without this or `calls`, the format decides. */
	void (*gap)(struct view *view, const struct gap *gap);
	/* For a view that sets `input_fd`. False to end the run. */
	bool (*take_input)(struct view *view);
	/* May be NULL. */
	int (*end)(struct view *view, const struct snapshot *total, struct error *err);
	/* May be NULL. Frees what the view holds, but not the view. */
	void (*release)(struct view *view);
};

struct view {
	const struct view_ops *ops;
	const struct view_options *options;
	FILE *out;
	/* Where that leads, for asking the terminal's size. */
	int out_fd;
	struct messages *messages;
	/* -1 for none. */
	int input_fd;
	/* Set by view_begin, without the spans. */
	struct run_info run;
	/* The next interval is the last. */
	bool is_ending;
	bool has_explained_inlining;
};

/* The view for a format. As with every constructor here, the caller sets the fields after `ops`. */
struct view *view_new(const struct view_options *options);
void view_free(struct view *view);
DEFINE_CLEANUP(struct view, view_free)

void view_begin(struct view *view, const struct run_info *run);
/* These two apply --top. */
int view_interval(struct view *view, const struct snapshot *interval, const struct snapshot *total,
		  struct error *err);
int view_end(struct view *view, const struct snapshot *total, struct error *err);
void view_calls(struct view *view, const struct call_reports *calls);
void view_gap(struct view *view, const struct gap *gap);

/* For the views themselves. */
extern const struct view_ops text_ops, json_ops, csv_ops, matrix_ops, summary_ops;
/* `top` is 0 without --top. */
json_t *start_object_new(const struct run_info *run, size_t top);
/* Tracing function test1.add functions ... Hit Ctrl-C to end. */
void print_tracing_line(FILE *out, const struct run_info *run);
/* Says what ~ means, the first time that some row has it. */
void explain_inlining(struct view *view, const struct snapshot *snapshot, FILE *out);
