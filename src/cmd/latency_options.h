/* The command line of `rust_perf [latency]`. */
#pragma once

#include "engine/engine.h"
#include "view/view.h"

struct latency_options {
	struct target_options target;
	struct span_request spans;
	struct engine_options engine;
	struct view_options view;
	/* 0 for one summary at the end. */
	int64_t interval_ns;
	/* 0 for no limit. */
	int64_t duration_ns;
	const char *output_path;
	bool stays_root;
	bool is_verbose;
	bool has_shown_help;
};

int latency_options_parse(struct latency_options *options, int argc, char **argv,
			  struct error *err);
void latency_options_free(struct latency_options *options);
