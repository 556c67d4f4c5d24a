/*
 * Usage: steady
 * Makes as many calls, of as many steps, as the file PROGRAM.plan says: "CALLS STEPS". Each run
 * adds its name and its first line of input to the file "order".
 */
#include <probe.h>
#include <stdio.h>
#include <stdlib.h>

static volatile long sink;

void work(long steps);
void clean(void);

__attribute__((noinline)) void clean(void)
{
	sink = 0;
}

__attribute__((noinline)) void work(long steps)
{
	for (long step = 0; step < steps; step++)
		sink = sink + 1;
}

int main(int argc, char **argv)
{
	char path[4096];
	char line[64] = "\n";
	char *rest;

	snprintf(path, sizeof(path), "%s.plan", argv[0]);

	FILE *plan = fopen(path, "r");
	FILE *order = fopen("order", "a");

	if (!plan || !order || !fgets(path, sizeof(path), plan))
		exit(7);
	fprintf(order, "%s %s", argv[0], fgets(line, sizeof(line), stdin) ? line : "\n");
	for (long calls = strtol(path, &rest, 10); calls > 0; calls--) {
		long steps = strtol(rest, NULL, 10);

		PROBE(steady, request__start);
		work(steps);
		PROBE(steady, request__end);
	}
#ifndef WITH_NO_CLEANING
	PROBE(steady, cleaning__start);
	clean();
	PROBE(steady, cleaning__end);
#endif
	fclose(plan);
	return fclose(order);
}
