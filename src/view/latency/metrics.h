/* A snapshot in Prometheus' text format. */
#pragma once

#include <stdio.h>

#include "stats/snapshot.h"

enum { MAX_METRIC_BUCKETS = 256 };

struct metric_buckets {
	size_t count;
	/* Rising. */
	uint64_t limits_ns[MAX_METRIC_BUCKETS];
};

/* Powers of two from a microsecond, and from a millisecond to a minute. Our own buckets end there
 * too. */
void metric_buckets_set_usual(struct metric_buckets *buckets);

void print_metrics(FILE *out, const struct snapshot *total, const struct metric_buckets *buckets,
		   size_t process_count, uint64_t gap_count);
