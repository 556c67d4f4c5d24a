/*
 * Makes calls that look as if their ends were skipped, and ends them all. Each span has four.
 *
 *	handled		a handler, on a stack that lies a little higher, interrupts a call
 *	switched	calls wait in coroutines whose small stacks lie side by side
 *	sized		a call starts below an array that is gone before the next starts
 *	stepped		one function starts a call or ends one, as it is told
 *
 * Then a call of `lost` jumps out of four that lie inside it, over 2 KB, and lasts for 0.1 s.
 */
#include <probe.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noinline))

enum { CALLS = 4, COROUTINE_BYTES = 6144 };

static volatile int noise;
static ucontext_t scheduler;
static ucontext_t coroutines[CALLS];
static jmp_buf way_out;

APART static void use(void *memory)
{
	__asm__ volatile("" : : "r"(memory) : "memory");
}

APART static void handled(int signal_number)
{
	PROBE_SCOPE(overlapping, handled);
	if (!signal_number)
		raise(SIGUSR1);
}

APART static void switched(void)
{
	static int next;

	PROBE_SCOPE(overlapping, switched);
	swapcontext(&coroutines[next++], &scheduler);
}

APART static void sized(int inner_calls)
{
	{
		char array[256 * inner_calls + 8];

		use(array);
		PROBE(overlapping, sized__start);
		use(array);
	}
	if (inner_calls > 0)
		sized(inner_calls - 1);
	PROBE(overlapping, sized__end);
}

APART static void stepped(bool starts)
{
	if (starts) {
		PROBE(overlapping, stepped__start);
		/* clang-format off */
		switch (noise & 7) {
		case 0: noise += 8; return;
		case 1: noise *= 3; return;
		case 2: noise ^= 9; return;
		case 3: noise -= 2; return;
		case 4: noise |= 5; return;
		case 5: noise /= 7; return;
		}
		/* clang-format on */
	}
	PROBE(overlapping, stepped__end);
}

APART static void try_to(void (*call)(int), int argument)
{
	if (!setjmp(way_out))
		call(argument);
}

APART static void lost(int inner_calls)
{
	char room[640];

	PROBE(overlapping, lost__start);
	use(room);
	if (inner_calls == CALLS)
		usleep(100000);
	if (inner_calls == 0)
		longjmp(way_out, 1);
	if (inner_calls < CALLS)
		lost(inner_calls - 1);
	else
		try_to(lost, inner_calls - 1);
	PROBE(overlapping, lost__end);
}

static void switch_about(void)
{
	static char stacks[CALLS][COROUTINE_BYTES];

	for (volatile int i = 0; i < CALLS; i++) {
		getcontext(&coroutines[i]);
		coroutines[i].uc_stack = (stack_t){stacks[i], 0, COROUTINE_BYTES};
		coroutines[i].uc_link = &scheduler;
		makecontext(&coroutines[i], switched, 0);
		swapcontext(&scheduler, &coroutines[i]);
	}
	for (volatile int i = 0; i < CALLS; i++)
		swapcontext(&scheduler, &coroutines[i]);
}

static void handle_signals(void)
{
	char stack[8192];

	sigaltstack(&(stack_t){stack, 0, sizeof(stack)}, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handled, .sa_flags = SA_ONSTACK},
		  NULL);
	for (int i = 0; i < CALLS / 2; i++)
		handled(0);
}

int main(void)
{
	handle_signals();
	switch_about();
	sized(CALLS - 1);
	for (int i = 0; i < 2 * CALLS; i++)
		stepped(i < CALLS);
	lost(CALLS);
	return 0;
}
