/* How much of a target's time on the CPU lay in functions whose calls cannot be counted. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct share_counts {
	uint64_t samples;
	/* Of those: how many have a stack that is cut short. */
	uint64_t cut_short;
};

struct cpu_share {
	/* These are borrowed. */
	const char *span;
	const char *reason;
	const char *remedy;
	/* Of the samples whose stacks have it. */
	struct share_counts counts;
};

struct cpu_shares {
	int64_t end_wall_ns;
	int64_t length_ns;
	/* Else they are of one interval. */
	bool is_total;
	bool has_kernel_time;
	uint64_t period_ns;
	struct share_counts all;
	VEC(struct cpu_share) list;
};
