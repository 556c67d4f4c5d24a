/* The command line of `rust_perf sample`. */
#pragma once

#include "cmd/run_options.h"
#include "engine/sampler/sampler.h"

struct sample_options {
	struct run_options run;
	struct sampling_options sampling;
	const char *output_path;
	size_t row_limit;
};

/* Builds the program if --cargo asks for it. */
int sample_options_parse(struct sample_options *options, int argc, char **argv, struct error *err);
void sample_options_free(struct sample_options *options);
