/* A latency run: keeps the engine served, and hands snapshots to the views on time. */
#pragma once

#include "cmd/run_options.h"
#include "cmd/sinks.h"
#include "session/share_sampler.h"
#include "view/latency/http_server.h"
#include "view/latency/metrics.h"

/* Set the first five fields, and then start it. It owns the rest. */
struct interval_run {
	struct run_options *options;
	/* 0 for one summary at the end. */
	int64_t interval_ns;
	/* Where to serve metrics, or NULL. */
	const char *listen_address;
	const struct metric_buckets *buckets;
	/* The --top of the metrics, or 0. */
	size_t metric_limit;

	struct messages messages;
	struct http_server *server;
	/* With a limit: the last scrape. */
	struct snapshot served;
	struct engine_options engine_options;
	struct call_explainer explainer;
	struct share_sampler shares;
	struct session session;
	struct sinks sinks;
	bool warns_of_floor;
	bool suggests_summary;
	/* A named function whose inlined calls cannot be counted gets a share from samples. */
	bool shows_shares;
	/* Its view shows what the timing costs. */
	bool shows_cost;
};

/* Finds the target and its spans, and makes the probes live. */
int interval_run_start(struct interval_run *run, struct error *err);
/* Takes the view. The other two must outlive the run's loop. */
void interval_run_add_view(struct interval_run *run, struct view *view,
			   const struct view_options *options, struct output *output);
void interval_run_free(struct interval_run *run);

/* Releases a launched command, and runs until -d, a signal or the target's end. Returns the exit
 * status. */
int report_intervals(struct interval_run *run, struct error *err);
