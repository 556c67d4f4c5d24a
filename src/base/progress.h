/* A line on a terminal's standard error that tells how far long work has come. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeros is one that never shows. */
struct progress {
	uint64_t done;
	uint64_t total;
	int64_t due_ns;
	bool is_shown;
};

/* Nothing shows for the first half second. */
void progress_begin(struct progress *progress);
void progress_add(struct progress *progress, uint64_t amount);
void progress_end(struct progress *progress);
