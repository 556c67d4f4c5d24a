/*
 * A loop that calls a 10 ms add and a 20 ms sub, with the spans loop, add and sub.
 *
 * Usage: test1 [ROUNDS]    It runs until it is stopped, unless ROUNDS is given.
 */
#include <probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* A sleep runs over, so the last half millisecond is spent watching the clock. */
static void work_for_ms(long ms)
{
	long end_us = now_us() + ms * 1000;

	nanosleep(&(struct timespec){.tv_nsec = ms * 1000000 - 500000}, NULL);
	while (now_us() <= end_us)
		continue;
}

static long add(long a, long b)
{
	PROBE(test1, add__start, a, b);
	work_for_ms(10);
	PROBE(test1, add__end, a + b);
	return a + b;
}

static long sub(long a, long b)
{
	PROBE(test1, sub__start, a, b);
	work_for_ms(20);
	PROBE(test1, sub__end, a - b);
	return a - b;
}

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : -1;
	long value = 0;

	for (long round = 0; round != rounds; round++) {
		PROBE(test1, loop__start, round);
		value = sub(add(value, 3), 2);
		PROBE(test1, loop__end);
	}
	printf("%ld\n", value);
	return 0;
}
