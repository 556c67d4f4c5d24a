/* What `rust_perf doctor` times. */
#pragma once

#include <probe.h>

enum { BATCHES = 40, PAIRS_IN_A_BATCH = 1000 };

static inline void run_workload(void)
{
	for (int batch = 0; batch < BATCHES; batch++) {
		PROBE(rust_perf_doctor, batch__start);
		for (int pair = 0; pair < PAIRS_IN_A_BATCH; pair++) {
			PROBE(rust_perf_doctor, empty__start);
			PROBE(rust_perf_doctor, empty__end);
		}
		PROBE(rust_perf_doctor, batch__end);
	}
}
