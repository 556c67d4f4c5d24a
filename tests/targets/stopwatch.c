/* Waits for a second, makes a call of 0.3 s, and prints the least and most that it can have taken.
 */
#include <probe.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv)
{
	while (argc > 1 && access(argv[1], F_OK) != 0)
		usleep(1000);
	sleep(1);

	long before_ns = now_ns();

	PROBE(watch, nap__start);

	long start_ns = now_ns();

	usleep(300000);

	long inside_ns = now_ns() - start_ns;

	PROBE(watch, nap__end);
	printf("%ld %ld\n", inside_ns, now_ns() - before_ns);
	return 0;
}
