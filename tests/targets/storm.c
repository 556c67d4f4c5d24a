/*
 * Usage: storm busy|storm STOP_FILE
 * Works until the file appears, and then prints how many spans it ran, and whether every checksum
 * was right. A storm does its work in new threads, forked children and new programs.
 */
#include <probe.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BATCH = 50, THREADS = 3 };

static const char *stop_file;
static long spans;
static long faults;

__attribute__((noinline)) static uint64_t churn(uint64_t state)
{
	PROBE_LAZY(storm, step__start, state);
	state = state * 6364136223846793005U + 1442695040888963407U;
	PROBE(storm, step__end, state);
	return state;
}

static void *run_batch(void *unused)
{
	uint64_t traced = 1;
	volatile uint64_t plain = 1;

	for (int i = 0; i < BATCH; i++) {
		traced = churn(traced);
		plain = plain * 6364136223846793005U + 1442695040888963407U;
	}
	__sync_fetch_and_add(&faults, traced != plain);
	__sync_fetch_and_add(&spans, BATCH);
	return NULL;
}

static void *run_until_stopped(void *unused)
{
	while (access(stop_file, F_OK) != 0)
		run_batch(NULL);
	return NULL;
}

static void run_in_child(char *program, int execs)
{
	int status;

	if (fork() == 0) {
		if (execs)
			execl(program, program, "once", NULL);
		run_batch(NULL);
		_exit(faults != 0);
	}
	wait(&status);
	__sync_fetch_and_add(&faults, status != 0);
	__sync_fetch_and_add(&spans, BATCH);
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	int is_storm = strcmp(argv[1], "storm") == 0;

	if (strcmp(argv[1], "once") == 0)
		return run_batch(NULL) || faults;
	stop_file = argv[2];
	do {
		for (int i = 0; i < THREADS; i++)
			pthread_create(&threads[i], NULL, is_storm ? run_batch : run_until_stopped,
				       NULL);
		for (int execs = 0; is_storm && execs < 2; execs++)
			run_in_child(argv[0], execs);
		for (int i = 0; i < THREADS; i++)
			pthread_join(threads[i], NULL);
	} while (access(stop_file, F_OK) != 0);
	printf("%s %ld %s\n", faults ? "wrong" : "right", spans,
	       PROBE_ENABLED(storm, step__start) ? "traced" : "free");
	return faults != 0;
}
