/* What is told of the polls of some futures. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeros is for a span that is no future's. */
struct poll_figures {
	bool is_known;
	uint64_t count;
	uint64_t busy_ns;
	uint64_t longest_ns;
	uint64_t cancelled;
};

static inline void poll_figures_add(struct poll_figures *sum, struct poll_figures more)
{
	sum->is_known |= more.is_known;
	sum->count += more.count;
	sum->busy_ns += more.busy_ns;
	sum->cancelled += more.cancelled;
	if (more.longest_ns > sum->longest_ns)
		sum->longest_ns = more.longest_ns;
}
