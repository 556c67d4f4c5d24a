/*
 * Calls two tiny functions for ever, so that once they are timed, it is nearly always in a hook.
 * SIGUSR1 has it make one call that longjmp leaves.
 *
 * Usage: hooked [naps|waits]. With "naps", a signal handler interrupts it with slow calls. With
 * "waits", it first blocks for a minute.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>

#define APART __attribute__((noipa))

static volatile long sum;
static volatile sig_atomic_t must_leave;
static jmp_buf way_out;

APART static long first(long n)
{
	return n * n + 77777;
}

APART static long second(long n)
{
	return n * n + 88888;
}

APART static void call_first(void)
{
	for (int i = 0; i < 1000; i++)
		sum = first(i);
}

APART static void call_second(void)
{
	for (int i = 0; i < 1000; i++)
		sum = second(i);
}

APART static void nap(void)
{
	nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
	sum = 0;
}

APART static void leave(void)
{
	if (must_leave)
		longjmp(way_out, 1);
	sum = 0;
}

/* An attach has to finish a call with such a time-out from a trampoline. */
APART static void wait_for_socket(void)
{
	int ends[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 60},
		   sizeof(struct timeval));
	sum = recv(ends[0], &(char){0}, 1, 0);
}

static void on_signal(int number)
{
	if (number == SIGALRM)
		nap();
	must_leave = number == SIGUSR1;
}

int main(int argc, char **argv)
{
	const struct sigaction action = {.sa_handler = on_signal};

	sigaction(SIGALRM, &action, NULL);
	sigaction(SIGUSR1, &action, NULL);
	if (argc > 1 && strcmp(argv[1], "naps") == 0)
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
	puts("ready");
	fflush(stdout);
	if (argc > 1 && strcmp(argv[1], "waits") == 0)
		wait_for_socket();
	if (setjmp(way_out))
		must_leave = 0;
	for (;;) {
		call_first();
		call_second();
		if (must_leave)
			leave();
	}
}
