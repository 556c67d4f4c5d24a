/* The source of probes-c-1, which was built with -Os -s and the probe.h of version 0.1.0. */
#include <probe.h>
#include <stdio.h>

static int evaluated;

static void look_up(const char *table, int id)
{
	PROBE_SCOPE_LABEL(sample, lookup, table, id);
	PROBE_LAZY(sample, tick, ++evaluated);
}

int main(void)
{
	for (int id = 0; id < 5; id++) {
		PROBE(sample, round__start, id);
		look_up(id < 2 ? "users" : "orders", id);
		PROBE(sample, round__end);
	}
	return printf("evaluated %d\n", evaluated) < 0;
}
