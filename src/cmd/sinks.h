/*
 * The views of a latency run, and where they write. None of them can hold the run up. One that
 * fails is reported at once and left out, and the others go on.
 */
#pragma once

#include "base/output.h"
#include "view/latency/sampled_shares.h"

struct sink {
	struct view *view;
	/* Borrowed. NULL for a view that writes no file. */
	struct output *output;
	bool has_failed;
};

/* All zeros is an empty one. */
struct sinks {
	VEC(struct sink) list;
	struct spools spools;
	/* A launched command is running, which a failure must mention. */
	bool has_command;
	size_t failure_count;
};

/* Takes the view, whose other fields must be set. */
void sinks_add(struct sinks *sinks, struct view *view, struct output *output);
void sinks_free(struct sinks *sinks);

/* Each of these flushes. */
void sinks_begin(struct sinks *sinks, const struct run_info *run);
void sinks_interval(struct sinks *sinks, const struct snapshot *interval,
		    const struct snapshot *total);
void sinks_calls(struct sinks *sinks, const struct call_reports *calls);
/* Only the first view gets them. */
void sinks_shares(struct sinks *sinks, const struct cpu_shares *shares);
void sinks_gaps(struct sinks *sinks, const gap_list *gaps);
void sinks_end(struct sinks *sinks, const struct snapshot *total);

/* Whether a reader is so far behind that intervals had better be joined. */
bool sinks_are_backed_up(const struct sinks *sinks);
/* Waits until the readers have taken everything. */
void sinks_drain(struct sinks *sinks);
