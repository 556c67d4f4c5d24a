#include "driver.h"

#include <probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long spins;

__attribute__((noinline)) void checkpoint(void)
{
	PROBE(matrix, checkpoint__start);
	for (volatile long i = 0; i < spins; i++) {
	}
	PROBE(matrix, checkpoint__end);
}

__attribute__((noinline)) static unsigned long one_round(bool fails)
{
	PROBE(matrix, round__start);
	unsigned long result = workload(fails);

	PROBE(matrix, round__end);
	return result;
}

int main(int argc, char **argv)
{
	unsigned long checksum = 0;
	char gate;

	if (argc != 4)
		return 2;
	spins = strtol(argv[2], NULL, 10);
	puts("ready");
	fflush(stdout);
	if (read(STDIN_FILENO, &gate, 1) < 0)
		return 1;
	for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
		checksum = checksum * 31 + one_round(argv[3][0] == '1');
	printf("%016lx\n", checksum);
	return 7;
}
