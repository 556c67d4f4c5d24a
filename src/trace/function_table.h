/* What the calls of each function add up to. */
#pragma once

#include "stats/histogram.h"
#include "trace/trace.h"

struct function_row {
	/* Borrowed from the trace. */
	const char *name;
	uint64_t calls;
	/* A call inside another of the same function adds nothing to it. */
	uint64_t total_ns;
	uint64_t self_ns;
	/* Of `calls`. */
	uint64_t unwound;
	uint64_t unfinished;
	/* Empty for an instant event. */
	struct histogram durations;
	/* For samples, which tell nothing of calls: the time of all rows. Else 0. */
	uint64_t sampled_ns;
};

typedef VEC(struct function_row) function_table;

/* Only functions that were called. The trace must outlive the table. */
int function_table_of_trace(function_table *table, struct trace *trace, struct error *err);
void function_table_free(function_table *table);
