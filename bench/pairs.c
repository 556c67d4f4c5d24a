/*
 * Usage: pairs KIND PAIRS THREADS
 * Fires empty spans in a tight loop, and prints "ns NUMBER": the time of one pair on one thread.
 * If GATE names a file, it first waits for that.
 */
#include <probe.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/machine.h"

enum { MAX_THREADS = 64, MANY_SPANS = 500 };

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void fire_plain(long count)
{
	for (long i = 0; i < count; i++) {
		PROBE(bench, plain__start);
		PROBE(bench, plain__end);
	}
}

static void fire_with_arguments(long count)
{
	for (long i = 0; i < count; i++) {
		PROBE(bench, args__start, i, i % 8);
		PROBE(bench, args__end, i);
	}
}

static void fire_scopes(long count)
{
	for (long i = 0; i < count; i++) {
		PROBE_SCOPE(bench, scope);
	}
}

__attribute__((noinline)) static long called(long number)
{
	__asm__ volatile("" : "+r"(number));
	return number * 12345 + 678;
}

static void call_function(long count)
{
	for (long i = 0; i < count; i++)
		__asm__ volatile("" : : "r"(called(i)));
}

/* A copy is counted only if it has a call or a loop. */
#define CALL_TWICE(number) __asm__ volatile("" : : "r"(called(called(number))))

static inline __attribute__((always_inline)) void as_copy(long number)
{
	CALL_TWICE(number);
}

__attribute__((noinline)) static void as_function(long number)
{
	CALL_TWICE(number);
}

static void call_copy(long count)
{
	for (long i = 0; i < count; i++)
		as_copy(i);
}

static void call_its_twin(long count)
{
	for (long i = 0; i < count; i++)
		as_function(i);
}

struct route {
	long hits;
	const char *path;
};

struct request {
	long id;
	struct route *route;
};

__attribute__((noinline, used)) static void serve(const struct request *request)
{
	__asm__ volatile("nop" : : "r"(request) : "memory");
}

static void serve_requests(long count)
{
	static const char *const paths[] = {"/", "/cart", "/checkout", "/users/settings"};
	struct request *requests = calloc(4, sizeof(*requests));
	struct route *routes = calloc(4, sizeof(*routes));

	for (int i = 0; i < 4; i++) {
		routes[i].path = paths[i];
		requests[i].route = &routes[i];
	}
	for (long i = 0; i < count; i++)
		serve(&requests[i % 4]);
	free(routes);
	free(requests);
}

static void call_kernel(long count)
{
	while (count--)
		getppid();
}

/* Makes that many calls in all, as a binary tree. */
__attribute__((noinline)) static void recurse(long count)
{
	if (count > 1)
		recurse(count / 2);
	if (count > 2)
		recurse((count - 1) / 2);
	/* Else the last call would become a jump. */
	__asm__ volatile("");
}

#define ONE(name)                   \
	PROBE(many, name##__start); \
	PROBE(many, name##__end);
#define FIVE(name) ONE(name##0) ONE(name##1) ONE(name##2) ONE(name##3) ONE(name##4)
#define TWENTY(name) FIVE(name##0) FIVE(name##1) FIVE(name##2) FIVE(name##3)
#define HUNDRED(name) \
	TWENTY(name##0) TWENTY(name##1) TWENTY(name##2) TWENTY(name##3) TWENTY(name##4)

static void fire_many(long count)
{
	for (long i = 0; i < count; i += MANY_SPANS) {
		HUNDRED(a) HUNDRED(b) HUNDRED(c) HUNDRED(d) HUNDRED(e)
	}
}

static void allocate_and_free(long count)
{
	PROBE(bench, plain__start);
	for (long i = 0; i < count; i++) {
		void *volatile block = malloc(32);

		free(block);
	}
	PROBE(bench, plain__end);
}

static void read_counter(long count)
{
	while (count--) {
		volatile uint64_t start = read_ticks();
		volatile uint64_t end = read_ticks();

		(void)start;
		(void)end;
	}
}

static void read_clock(long count)
{
	struct timespec now;

	for (long i = 0; i < count; i++) {
		clock_gettime(CLOCK_MONOTONIC, &now);
		clock_gettime(CLOCK_MONOTONIC, &now);
	}
}

struct worker {
	pthread_t thread;
	pthread_barrier_t *start;
	void (*fire)(long count);
	long count;
	int cpu;
	double elapsed_ns;
};

/* On a CPU of its own, so that two threads really run at once. */
static void pin_to_nth_cpu(int n)
{
	cpu_set_t allowed;
	cpu_set_t one;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	n %= CPU_COUNT(&allowed);
	CPU_ZERO(&one);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && n-- == 0)
			CPU_SET(cpu, &one);
	sched_setaffinity(0, sizeof(one), &one);
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	pin_to_nth_cpu(worker->cpu);
	worker->fire(worker->count / 20);
	pthread_barrier_wait(worker->start);

	double start_ns = now_ns();

	worker->fire(worker->count);
	worker->elapsed_ns = now_ns() - start_ns;
	return NULL;
}

static void wait_at_gate(const char *gate)
{
	puts("ready");
	fflush(stdout);
	while (access(gate, F_OK) != 0)
		usleep(1000);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*fire)(long count);
	} kinds[] = {
		{"plain", fire_plain},	     {"args", fire_with_arguments},
		{"scope", fire_scopes},	     {"many", fire_many},
		{"clock", read_clock},	     {"ticks", read_counter},
		{"function", call_function}, {"allocation", allocate_and_free},
		{"recursion", recurse},	     {"copy", call_copy},
		{"twin", call_its_twin},     {"requests", serve_requests},
		{"syscall", call_kernel},
	};
	static struct worker workers[MAX_THREADS];
	long count = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
	int threads = argc == 4 ? (int)strtol(argv[3], NULL, 10) : 0;
	void (*fire)(long) = NULL;
	pthread_barrier_t start;
	double total_ns = 0;

	for (size_t i = 0; argc == 4 && i < sizeof(kinds) / sizeof(*kinds); i++)
		if (strcmp(argv[1], kinds[i].name) == 0)
			fire = kinds[i].fire;
	if (!fire || count < 1 || threads < 1 || threads > MAX_THREADS) {
		fputs("usage: pairs plain|args|scope|many|clock|ticks|function|recursion|allocation|copy|twin|requests|syscall PAIRS THREADS\n",
		      stderr);
		return 2;
	}
	if (getenv("GATE"))
		wait_at_gate(getenv("GATE"));
	pthread_barrier_init(&start, NULL, (unsigned)threads);
	for (int i = 0; i < threads; i++) {
		workers[i] =
			(struct worker){.start = &start, .fire = fire, .count = count, .cpu = i};
		pthread_create(&workers[i].thread, NULL, work, &workers[i]);
	}
	for (int i = 0; i < threads; i++) {
		pthread_join(workers[i].thread, NULL);
		total_ns += workers[i].elapsed_ns;
	}
	printf("ns %.2f\n", total_ns / threads / (double)count);
	return 0;
}
