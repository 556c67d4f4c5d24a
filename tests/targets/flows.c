/*
 * Usage: flows [heap|local|signals]
 * Tail calls of every kind; or coroutines with their stacks in that place, or signals on another.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

enum { COROUTINES = 4, ROUNDS = 10, STACK_BYTES = 64 * 1024 };

static volatile long sink;
static jmp_buf landing;

APART static long nap(long ms)
{
	usleep((useconds_t)ms * 1000);
	return ms;
}

APART static long inner_wrapper(long ms)
{
	return nap(ms + 1);
}

APART static long outer_wrapper(long ms)
{
	return inner_wrapper(ms + 1);
}

APART static long by_pointer(long (*callee)(long))
{
	return callee(0);
}

APART static int to_library(void)
{
	return usleep(1);
}

APART static long leaver(long leaves)
{
	if (leaves)
		longjmp(landing, 1);
	return 0;
}

APART static long calls_leaver(long round)
{
	return leaver(round < 6);
}

static long is_odd(long number);

APART static long is_even(long number)
{
	return number == 0 ? 1 : is_odd(number - 1);
}

APART static long is_odd(long number)
{
	return number == 0 ? 0 : is_even(number - 1);
}

static void make_tail_calls(void)
{
	for (int i = 0; i < 5; i++)
		sink += outer_wrapper(8);
	for (int i = 0; i < 3; i++)
		sink += by_pointer(nap);
	sink += to_library() + to_library();
	for (volatile long round = 0; round < 10; round++) {
		if (!setjmp(landing))
			sink += calls_leaver(round);
		sink += leaver(0);
	}
	sink += is_even(1000);
}

static ucontext_t home;
static ucontext_t coroutines[COROUTINES];
static int current;

APART static void switch_away(void)
{
	swapcontext(&coroutines[current], &home);
	sink++;
}

APART static void descend(int depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		switch_away();
	sink++;
}

static void run_coroutine(void)
{
	for (int i = 0; i < ROUNDS; i++)
		descend(3);
}

static void run_coroutines(char *stacks)
{
	for (size_t i = 0; i < COROUTINES; i++) {
		getcontext(&coroutines[i]);
		/* In no order of address. */
		coroutines[i].uc_stack =
			(stack_t){.ss_sp = stacks + (i * 3 + 1) % COROUTINES * STACK_BYTES,
				  .ss_size = STACK_BYTES};
		coroutines[i].uc_link = &home;
		makecontext(&coroutines[i], run_coroutine, 0);
	}
	for (int round = 0; round <= ROUNDS; round++) {
		for (current = 0; current < COROUTINES; current++)
			swapcontext(&home, &coroutines[current]);
		usleep(1000);
	}
}

APART static void interrupted(int signal_number)
{
	if (!signal_number)
		raise(SIGUSR1);
	sink++;
}

/* The other stack lies above the one that is interrupted. */
static void take_signals(char *stack)
{
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK_BYTES}, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupted, .sa_flags = SA_ONSTACK},
		  NULL);
	for (int i = 0; i < 20; i++)
		interrupted(0);
}

int main(int argc, char **argv)
{
	char local[COROUTINES * STACK_BYTES];
	char *heap = malloc(sizeof(local));

	if (argc == 1)
		make_tail_calls();
	else if (strcmp(argv[1], "signals") == 0)
		take_signals(local);
	else
		run_coroutines(strcmp(argv[1], "heap") == 0 ? heap : local);
	free(heap);
	printf("%ld\n", sink);
	return 0;
}
