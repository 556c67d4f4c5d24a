/* Serves requests that each take WORK steps of arithmetic and of a table, for `cmp --runs`. */
#include <probe.h>
#include <stdint.h>

#ifndef WORK
#define WORK 50000
#endif

enum { REQUESTS = 500, TABLE_SIZE = 1 << 14 };

static volatile uint64_t table[TABLE_SIZE];

int main(void)
{
	uint64_t state = 1;

	for (int request = 0; request < REQUESTS; request++) {
		PROBE_SCOPE(server, request);

		for (int step = 0; step < WORK; step++) {
			state = state * 6364136223846793005U + 1;
			table[state >> 50] += state;
		}
	}
	return 0;
}
