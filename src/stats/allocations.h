/* What --allocations has counted inside some calls. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeros is an unknown amount. */
struct allocations {
	bool is_known;
	uint64_t count;
	uint64_t bytes;
};

static inline void allocations_add(struct allocations *sum, struct allocations more)
{
	sum->is_known |= more.is_known;
	sum->count += more.count;
	sum->bytes += more.bytes;
}
