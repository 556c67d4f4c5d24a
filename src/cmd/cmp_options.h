/* The command line of `rust_perf cmp`. */
#pragma once

#include "cmd/run_options.h"
#include "cmd/trace_options.h"
#include "compare/input.h"
#include "view/comparison_table.h"

struct cmp_options {
	/* Before and after. */
	char *paths[2];
	enum input_kind kind;
	/* For two executables; may be NULL. */
	char **arguments;
	/* How often each is timed; 0 to count under valgrind. */
	long runs;
	struct run_options run;
	enum valgrind_tool tool;
	const char *event;
	bool is_per_call;
	unsigned gated_figures;
	bool is_strict;
	struct comparison_style style;
	struct paging paging;
	const char *page_path;
	struct trace_options trace;
};

int cmp_options_parse(struct cmp_options *options, int argc, char **argv, struct error *err);
void cmp_options_free(struct cmp_options *options);
