/* Spends its time in libc, in a thread, in a signal handler and under a function with no return. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, used))

static volatile long sink;

static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

APART static int compare(const void *left, const void *right)
{
	return *(const int *)left - *(const int *)right;
}

APART static void use_libc(void)
{
	for (long end_ms = cpu_ms() + 25; cpu_ms() < end_ms;) {
		int numbers[200];
		char text[64];

		for (int i = 0; i < 200; i++) {
			void *volatile block = malloc(100);

			numbers[i] = snprintf(text, sizeof(text), "%d %f", i, i / 3.0) * i % 97;
			free(block);
		}
		qsort(numbers, 200, sizeof(*numbers), compare);
	}
}

APART static void *in_thread(void *unused)
{
	use_libc();
	usleep(20000);
	sink++;
	return unused;
}

APART static void in_handler(int number)
{
	use_libc();
	sink++;
}

APART __attribute__((noreturn)) static void to_the_end(void)
{
	use_libc();
	exit(0);
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler}, NULL);
	raise(SIGUSR1);
	to_the_end();
}
