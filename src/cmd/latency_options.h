/* The command line of `rust_perf [latency]`. */
#pragma once

#include "cmd/run_options.h"
#include "view/latency/metrics.h"
#include "view/latency/view.h"

struct latency_options {
	struct run_options run;
	struct view_options view;
	/* 0 for one summary at the end. */
	int64_t interval_ns;
	const char *output_path;
	const char *page_path;
	const char *listen_address;
	struct metric_buckets buckets;
};

int latency_options_parse(struct latency_options *options, int argc, char **argv,
			  struct error *err);
void latency_options_free(struct latency_options *options);
