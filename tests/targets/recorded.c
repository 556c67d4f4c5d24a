/*
 * Usage: recorded calls|probes|signals|flood [GATE]
 * Calls whose arguments and results are known. With GATE it says "ready", and waits for that file.
 */
#include <fcntl.h>
#include <probe.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline, used))
#else
#define APART __attribute__((noipa))
#endif

enum { MORE_THAN_A_RING = 1 << 15 };

enum method { GET, PUT };

struct triple {
	long first, second, third;
};

static volatile long sink;
static volatile sig_atomic_t signal_count;
static jmp_buf escape;

APART static enum method route(int size, const char *path)
{
	sink += size;
	return size > 1 ? PUT : GET;
}

APART static double halve(double number)
{
	sink++;
	return number / 2;
}

APART static int factorial(int number)
{
	int rest = number > 1 ? factorial(number - 1) : 1;

	sink++;
	return number * rest;
}

APART static long negate(long number)
{
	sink++;
	return -number;
}

/* These three end in tail calls, and each has a result of another type than its callee. */
APART static unsigned char low_byte(long number)
{
	return (unsigned char)negate(number + 1);
}

APART static void drop_result(long number)
{
	negate(number);
}

APART static int parse(const char *text)
{
	return (int)strtol(text, NULL, 16);
}

APART static struct triple spread(long number)
{
	sink++;
	return (struct triple){number, number, number};
}

APART static int leave_if(int leaves)
{
	if (leaves)
		longjmp(escape, 1);
	sink++;
	return 7;
}

APART static void take_more(int first, ...)
{
	sink += first;
}

static inline __attribute__((always_inline)) void negate_twice(long amount)
{
	sink += negate(amount);
	sink += negate(amount + 1);
}

APART static void make_calls(long amount)
{
	route(5, "/cart");
	route(-1, NULL);
	route(0, "a\"\n\033[2J\377<b>");
	route(1, (const char *)8);
	sink += (long)halve(5);
	sink += factorial(3);
	sink += low_byte(1);
	drop_result(4);
	sink += parse("ff");
	sink += spread(9).third;
	for (volatile int leaves = 1; leaves >= 0; leaves--)
		if (!setjmp(escape))
			leave_if(leaves);
	take_more(1, 2);
	negate_twice(amount);
	sink += open("/no/such/file", O_RDONLY);
}

static void *end_job(void *unused)
{
	PROBE(recorded, job__end, 2, 22);
	return NULL;
}

/* The first job overlaps the second, which ends on another thread. */
static void fire_probes(void)
{
	pthread_t thread;

	PROBE(recorded, job__start, 3, -30);
	PROBE(recorded, mark, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12);
	PROBE(recorded, job__end, 3, 33);
	PROBE(recorded, job__start, 1, -10);
	PROBE(recorded, job__start, 2, -20);
	PROBE(recorded, job__end, 1, 11);
	pthread_create(&thread, NULL, end_job, NULL);
	pthread_join(thread, NULL);
}

/* Its arguments and its result can each be told from any one of them. */
APART static long echo(long number, const char *digits, long again)
{
	sink++;
	return again - 2 * number;
}

APART static long echo_by_jump(long number)
{
	return echo(number, number % 2 ? "1" : "0", number);
}

static void on_alarm(int number)
{
	echo_by_jump(1000000 + ++signal_count);
}

static void echo_under_signals(void)
{
	signal(SIGALRM, on_alarm);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
	for (long number = 0; signal_count < 200; number++)
		echo_by_jump(number);
	signal(SIGALRM, SIG_IGN);
}

static void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

static inline __attribute__((always_inline)) bool is_tracer_stopped(void)
{
	char text[512] = "";

	snprintf(text, sizeof(text), "/proc/%d/stat", getppid());

	int fd = open(text, O_RDONLY);
	bool is_stopped = read(fd, text, sizeof(text) - 1) > 0 && strstr(text, ") T ");

	close(fd);
	return is_stopped;
}

/* The first call ends, and the second begins, while the ring is full. */
APART static long echo_for_long(long number)
{
	say(number == 1 ? "flooding" : "dropping");
	while (is_tracer_stopped() != (number == 1))
		usleep(1000);
	for (long i = 0; number == 1 && i < MORE_THAN_A_RING; i++)
		echo_by_jump(i);
	/* So that the tracer has made room again before the return. */
	while (number == 2 && access("drained", F_OK) != 0)
		usleep(1000);
	return -number;
}

int main(int argc, char **argv)
{
	if (argc > 2) {
		say("ready");
		while (access(argv[2], F_OK) != 0)
			usleep(5000);
	}
	if (strcmp(argv[1], "calls") == 0) {
		make_calls(argc > 9 ? 0 : 20);
		printf("%ld\n", sink);
	} else if (strcmp(argv[1], "probes") == 0) {
		fire_probes();
	} else if (strcmp(argv[1], "signals") == 0) {
		echo_under_signals();
	} else {
		for (volatile long number = 1; number <= 2; number++)
			sink += echo_for_long(number);
	}
	return 3;
}
