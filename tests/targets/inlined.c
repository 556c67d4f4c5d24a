/* Functions that are always inlined, and a main that says how often it has called each. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define INLINED static inline __attribute__((always_inline))

static volatile long sink;
static jmp_buf escape;

__attribute__((noinline)) static void work(long amount)
{
	sink += amount;
	if (amount < 0)
		longjmp(escape, 1);
}

INLINED void step_twice(long amount)
{
	work(amount);
	work(amount + 1);
}

INLINED void step_outer(long amount)
{
	work(3);
	step_twice(amount);
	work(4);
}

INLINED void step_nap(void)
{
	usleep(2000);
	work(1);
}

INLINED void step_away(long amount)
{
	work(amount);
	work(2);
}

INLINED long step_tiny(long amount)
{
	return amount * sink;
}

/* It has a copy of its own too. */
INLINED void step_both(void)
{
	work(5);
	work(6);
}

__attribute__((noinline)) static void descend(int depth)
{
	step_outer(depth);
	if (depth > 0)
		descend(depth - 1);
	sink++;
}

__attribute__((noinline)) static void maybe_leave(long amount)
{
	step_away(amount);
	sink++;
}

int main(void)
{
	void (*volatile both)(void) = step_both;

	for (volatile long i = 0; i < 10; i++) {
		/* One ends where the next begins. */
		step_twice(1);
		step_twice(7);
		sink += step_tiny(i);
		step_both();
		both();
		if (!setjmp(escape))
			maybe_leave(i - 2);
		usleep(5000);
		step_nap();
	}
	descend(4);
	printf("%ld\n", sink);
	return 0;
}
