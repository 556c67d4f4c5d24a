/* Usage: costs ROUNDS [fork|fail|wait|ARGS...]. Work and allocations in known amounts. */
#include <probe.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline)) static

static volatile long sink;
static void *volatile held;

KEPT void spin(long rounds)
{
	for (long i = 0; i < rounds; i++)
		sink++; /* the hot line */
}

KEPT void recurse(long rounds, int depth)
{
	spin(rounds);
	if (depth > 1)
		recurse(rounds, depth - 1);
	sink++;
}

KEPT void marked(long rounds)
{
	PROBE_SCOPE(costs, marked);
	spin(rounds);
	{
		PROBE_SCOPE(costs, marked);
		spin(rounds);
	}
}

KEPT void allocate_small(void)
{
	for (int i = 0; i < 10; i++) {
		held = malloc(100);
		free(held);
	}
}

KEPT void allocate_large(void)
{
	held = malloc(50000);
	free(held);
}

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
	const char *mode = argc > 2 ? argv[2] : "";

	recurse(rounds, 4);
	marked(rounds);
	allocate_small();
	allocate_large();
	if (strcmp(mode, "fork") == 0 && fork() == 0) {
		spin(rounds);
		return 0;
	}
	wait(NULL);
	for (int i = 2; i < argc; i++)
		printf("[%s]\n", argv[i]);
	if (strcmp(mode, "wait") == 0) {
		fflush(stdout);
		pause();
	}
	return strcmp(mode, "fail") == 0 ? 7 : 0;
}
