/* What `rust_perf list` prints of one file's probes. */
#pragma once

#include "elf/binary.h"
#include "view/table.h"

struct list_style {
	enum format format;
	/* 1 adds the site count and semaphore, and 2 each site. */
	int verbosity;
	/* Of functions: signatures, and what was inlined. */
	bool has_details;
	/* A glob, or NULL. */
	const char *filter;
};

/* Each returns how many it printed. */
size_t print_probes(FILE *out, const struct binary *binary, const struct list_style *style);
size_t print_spans(FILE *out, const struct binary *binary, const struct list_style *style);
