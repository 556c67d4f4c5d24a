/*
 * Usage: hot GATE
 * Calls a tiny function and a tiny span until the file GATE is there, and then a million times
 * more.
 */
#include <probe.h>
#include <stdio.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

APART static long tiny(long count)
{
	return count + 1;
}

APART static long calls_tiny(long count)
{
	return tiny(count - 1);
}

APART static void rare(void)
{
	usleep(100);
	__asm__ volatile("");
}

static long run(long calls)
{
	long count = calls_tiny(0);

	while (count < calls) {
		PROBE(hot, quick__start);
		count = tiny(count);
		PROBE(hot, quick__end);
	}
	return count;
}

int main(int argc, char **argv)
{
	long before = 0;

	for (int i = 0; i < 10; i++)
		rare();
	while (access(argv[1], F_OK) != 0)
		before += run(10000);
	printf("before %ld\ndone %ld\n", before, run(1000000));
	for (int i = 0; i < 10; i++)
		rare();
	return 0;
}
