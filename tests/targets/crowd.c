/*
 * Usage: crowd THREADS ROUNDS DEPTH [GATE]
 * In each round, each thread calls each of 300 functions, which recurse to that depth. All threads
 * live until the last is done. With GATE it says "ready" and waits for that file, and at the end
 * says "done" and waits for GATE.again. With TICKS set, a signal handler calls the first meanwhile.
 * With ENDLESS set, the rounds go on until GATE.again comes.
 */
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define DEFINE(name)                                                           \
	__attribute__((noinline)) static unsigned long work_##name(long depth) \
	{                                                                      \
		unsigned long sum = depth > 1 ? work_##name(depth - 1) : 0;    \
		__asm__ volatile("" : "+r"(sum));                              \
		return 3 * sum + 1##name;                                      \
	}
#define LIST(name) work_##name,
#define FIVE(each, name) each(name##0) each(name##1) each(name##2) each(name##3) each(name##4)
#define TWENTY(each, name) \
	FIVE(each, name##0) FIVE(each, name##1) FIVE(each, name##2) FIVE(each, name##3)
#define HUNDRED(each, name)   \
	TWENTY(each, name##0) \
	TWENTY(each, name##1) TWENTY(each, name##2) TWENTY(each, name##3) TWENTY(each, name##4)
#define ALL(each) HUNDRED(each, 0) HUNDRED(each, 1) HUNDRED(each, 2)

ALL(DEFINE)

static unsigned long (*const functions[])(long) = {ALL(LIST)};

static long rounds;
static long depth;
static long ticks;
static volatile bool is_endless;
static pthread_barrier_t all_done;

static void on_tick(int number)
{
	functions[0](depth);
	// NOLINTNEXTLINE(bugprone-signal-handler): it is one instruction.
	__sync_fetch_and_add(&ticks, 1);
}

static void *work(void *unused)
{
	unsigned long first_sum = 0;

	for (long round = 0; round < rounds || is_endless; round++) {
		unsigned long sum = 0;

		for (size_t i = 0; i < sizeof(functions) / sizeof(*functions); i++)
			sum += functions[i](depth);
		if (round > 0 && sum != first_sum)
			abort();
		first_sum = sum;
	}
	pthread_barrier_wait(&all_done);
	pthread_barrier_wait(&all_done);
	return (void *)first_sum;
}

static void await(const char *word, const char *gate, const char *suffix)
{
	char path[4096];

	if (!gate)
		return;
	snprintf(path, sizeof(path), "%s%s", gate, suffix);
	puts(word);
	fflush(stdout);
	while (access(path, F_OK) != 0)
		usleep(5000);
}

int main(int argc, char **argv)
{
	long count = strtol(argv[1], NULL, 10);
	pthread_t *threads = calloc((size_t)count, sizeof(*threads));
	pthread_attr_t small;
	sigset_t alarm;
	void *sum = NULL;

	rounds = strtol(argv[2], NULL, 10);
	depth = strtol(argv[3], NULL, 10);
	is_endless = getenv("ENDLESS");
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	pthread_barrier_init(&all_done, NULL, (unsigned)count + 1);
	await("ready", argv[4], "");
	signal(SIGALRM, on_tick);
	for (long i = 0; i < count; i++)
		if (pthread_create(&threads[i], &small, work, NULL) != 0)
			abort();
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &alarm, NULL);
	if (getenv("TICKS"))
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
	if (is_endless)
		await("busy", argv[4], ".again");
	is_endless = false;
	pthread_barrier_wait(&all_done);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	await("done", argv[4], ".again");
	pthread_barrier_wait(&all_done);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], &sum);
	free(threads);
	printf("sum %lu, ticks %ld\n", (unsigned long)sum, ticks);
	return 0;
}
