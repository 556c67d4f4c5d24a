/* Runs the two executables of `rust_perf cmp`. */
#pragma once

#include "cmd/cmp_options.h"

/* Times both in turn, and writes the runs of each side to its file, as JSON. */
int time_in_turn(struct cmp_options *options, FILE *const *results, struct messages *messages,
		 struct error *err);

/* Under valgrind. */
int count_side(struct cmp_options *options, int side, struct profile *profile,
	       struct messages *messages, struct error *err);
