/*
 * Forks all the while that it is being attached to. Once all children are patched, each passes a
 * pointer twice, and once more when that leads nowhere. Prints how many have lived through it.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILDREN = 80 };

__attribute__((noinline, used)) static void look(const long *number)
{
	__asm__ volatile("nop" : : "r"(number) : "memory");
}

static bool is_entered(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	bool is_found = false;

	for (char line[512]; maps && fgets(line, sizeof(line), maps);)
		is_found |= strstr(line, "memfd:rust_perf") != NULL;
	return maps && fclose(maps) == 0 && is_found;
}

static int patched[2];
static int gate[2];

static void work(long unpatched)
{
	char byte = 0;

	close(gate[1]);
	while (*(volatile long *)look == unpatched)
		usleep(20000);
	if (write(patched[1], &byte, 1) != 1 || read(gate[0], &byte, 1) != 0)
		_exit(1);

	long *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	look(page);
	look(page);
	munmap(page, 1);
	look(page);
	_exit(0);
}

int main(void)
{
	long unpatched = *(volatile long *)look;
	int sound = 0;
	char byte;

	if (pipe(patched) != 0 || pipe(gate) != 0)
		return 1;
	while (!is_entered())
		usleep(500);
	for (int i = 0; i < CHILDREN; i++, usleep(1000))
		if (fork() == 0)
			work(unpatched);
	for (int i = 0; i < CHILDREN; i++)
		if (read(patched[0], &byte, 1) != 1)
			return 1;
	/* One that has inherited half a change gets its hooks anew. */
	sleep(1);
	close(gate[1]);
	for (int status; wait(&status) > 0;)
		sound += status == 0;
	printf("%d\n", sound);
}
