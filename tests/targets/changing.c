/*
 * Usage: changing busy|unseen [GATE]
 * busy: threads call many small functions, and `steady` 20,000 times in all.
 * unseen: `wrapper` leaves by a tail call, 200 times, for a caller that the file does not tell of.
 * It prints "ready", waits for the file GATE, and at the end prints a sum that depends on each
 * call.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

enum { THREADS = 2, STEADY_CALLS = 20000, CALLS_IN_A_ROUND = 10, UNSEEN_CALLS = 200 };

typedef unsigned long step(unsigned long);

#define TEN(apply, n)                                                                       \
	apply(n##0) apply(n##1) apply(n##2) apply(n##3) apply(n##4) apply(n##5) apply(n##6) \
		apply(n##7) apply(n##8) apply(n##9)
#define FORTY(apply, a, b, c, d) TEN(apply, a) TEN(apply, b) TEN(apply, c) TEN(apply, d)
#define EIGHTY(apply) FORTY(apply, 1, 2, 3, 4) FORTY(apply, 5, 6, 7, 8)

/* Too many calls through pointers for each to get hooks beforehand. They never run. */
#ifdef __x86_64__
#define COMPUTED_CALL "call *%rax"
#else
#define COMPUTED_CALL "blr x0"
#endif
__asm__(".text; .cfi_startproc; .rept 3000;" COMPUTED_CALL "; .endr; ret; .cfi_endproc");

static step *volatile chosen;

#define DEFINE(n)                                            \
	APART static unsigned long leaf##n(unsigned long x)  \
	{                                                    \
		return x * n + 1;                            \
	}                                                    \
	APART static unsigned long inner##n(unsigned long x) \
	{                                                    \
		return leaf##n(x) + chosen(x);               \
	}
EIGHTY(DEFINE)

APART static unsigned long steady(unsigned long x)
{
	PROBE_SCOPE(changing, scope);
	return leaf10(x) ^ inner11(x);
}

static void *work(void *sum)
{
	unsigned long x = 1;

	for (int i = 0; i < STEADY_CALLS / THREADS; i++) {
#define CALL(n) x = inner##n(x);
		EIGHTY(CALL)
		x = steady(x);
		if (i % CALLS_IN_A_ROUND == 0)
			usleep(500);
	}
	*(unsigned long *)sum = x;
	return NULL;
}

APART static unsigned long nap(unsigned long x)
{
	return x + (unsigned long)usleep(2000);
}

APART static unsigned long wrapper(unsigned long x)
{
	return chosen(x);
}

int main(int argc, char **argv)
{
	static step *volatile outer = wrapper;
	unsigned long sums[THREADS] = {0};
	pthread_t threads[THREADS];
	int is_busy = strcmp(argv[1], "busy") == 0;

	chosen = is_busy ? leaf12 : nap;
	dprintf(STDOUT_FILENO, "ready\n");
	while (argc > 2 && access(argv[2], F_OK) != 0)
		usleep(1000);
	for (int i = 0; is_busy && i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, &sums[i]);
	for (int i = 0; is_busy && i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (unsigned long i = 0; !is_busy && i < UNSEEN_CALLS; i++)
		*sums += outer(i);
	printf("%lu %lu\n", sums[0], sums[1]);
	return 0;
}
