/*
 * Usage: uncounted MILLISECONDS
 * For that much time on the CPU, a quarter goes to `heavy`, whose copies cannot be counted.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define INLINED static inline __attribute__((always_inline))

enum { STEPS = 20000 };

static volatile long sink;

__attribute__((noinline)) static void spin(long steps)
{
	for (long i = 0; i < steps; i++)
		__asm__ volatile("" : "+r"(i));
}

/* It has one copy with neither a call nor a loop, which makes it doubtful. */
INLINED void heavy(long steps)
{
	if (steps)
		spin(steps);
	sink++;
}

INLINED void around(long steps)
{
	spin(steps);
	heavy(steps);
	spin(steps);
	sink++;
}

__attribute__((noinline)) static void one_round(void)
{
	around(STEPS);
	spin(STEPS);
	heavy(0);
}

int main(int argc, char **argv)
{
	while (clock() < atol(argv[1]) * (CLOCKS_PER_SEC / 1000))
		for (int i = 0; i < 10; i++)
			one_round();
	puts("done");
	return 3;
}
