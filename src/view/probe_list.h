/* What `rust_perf list` prints for one file. */
#pragma once

#include "engine/inproc/patch_maker.h"
#include "view/table.h"

struct list_style {
	enum format format;
	/* 1 adds the site count and semaphore, and 2 each site. */
	int verbosity;
	/* A glob, or NULL. */
	const char *filter;
};

/* Each returns how many it printed. */
size_t print_probes(FILE *out, const struct binary *binary, const struct list_style *style);
size_t print_spans(FILE *out, const struct binary *binary, const struct list_style *style);
/* Prints all that the file has hooks for. `maker` has made their patches, or is NULL. */
void print_functions(FILE *out, const struct span_set *spans, struct hooked_file *file,
		     const struct patch_maker *maker, const struct list_style *style);
void print_refused_function(FILE *out, const struct refused_function *function,
			    const struct list_style *style);
