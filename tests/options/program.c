/* Usage: program [long|hot|endless]. A little of all that an option can show or hide. */
#include <fcntl.h>
#include <probe.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline)) static

static void *volatile held;

KEPT void burn(long cpu_us)
{
	for (clock_t start = clock(); clock() - start < cpu_us;)
		for (volatile int i = 0; i < 5000; i++)
			;
}

KEPT void allocate(size_t size)
{
	held = malloc(size);
	free(held);
}

KEPT void job(int number)
{
	PROBE(t, job__start, number);
	allocate(100);
	burn(3000);
	PROBE(t, job__end, number);
}

KEPT void rest(unsigned us)
{
	PROBE_SCOPE(t, rest);
	held = malloc(1000);
	allocate(5000);
	burn(3000);
	usleep(us);
}

static void leave_mark(const char *name)
{
	close(creat(name, 0666));
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	leave_mark(getuid() ? "ran-as-user" : "ran-as-root");
	for (int number = 71; number <= 73; number++)
		job(number);
	for (int round = 0; round < 2; round++) {
		PROBE_SCOPE(t, uneven);
		if (round)
			rest(strcmp(mode, "long") == 0 ? 300000 : 2000);
	}
	PROBE(t, empty__start);
	PROBE(t, empty__end);
	while (strcmp(mode, "hot") == 0 && clock() < CLOCKS_PER_SEC / 4)
		for (int i = 0; i < 10000; i++) {
			PROBE(t, hot__start);
			PROBE(t, hot__end);
		}
	if (strcmp(mode, "endless") == 0)
		sleep(30);
	leave_mark("ran-to-the-end");
	return 0;
}
