/* The command line of `rust_perf record` and `rust_perf live`. */
#pragma once

#include "cmd/run_options.h"
#include "cmd/trace_options.h"

struct record_options {
	struct run_options run;
	struct filter_rules rules;
	/* The filters as options, for the recording to tell what it leaves out. */
	char *filter_text;
	struct paging paging;
	bool adds_calls;
	bool skips_calls;
	bool keeps_values;
};

/* Builds the program if --cargo asks for it. Returns 1 after showing the help, 0 otherwise, or -1.
 */
int record_options_parse(struct record_options *options, bool is_live, int argc, char **argv,
			 struct error *err);
void record_options_free(struct record_options *options);
