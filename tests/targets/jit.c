/*
 * Runs code of no file, which calls back into the program, and names it in a perf map:
 *
 *	twice	before each of two runs, differently; the second waits for the file "gate"
 *	late	only at the end
 *	serve	and runs on
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

/* A frame, and a call of the first argument. */
#ifdef __aarch64__
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif

static void called_back(void)
{
	PROBE(j, call__start);
	for (clock_t end = clock() + CLOCKS_PER_SEC / 50; clock() < end;)
		for (volatile int i = 0; i < 10000; i++)
			;
	PROBE(j, call__end);
}

static void name(const void *place, const char *text)
{
	char path[64];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

	FILE *map = fopen(path, "a");

	fprintf(map, "%lx %zx %s\n", (unsigned long)place, sizeof(code), text);
	fclose(map);
}

int main(int count, char **arguments)
{
	char *place = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void (*compiled)(void (*)(void)) = memcpy(place, code, sizeof(code));
	const char *mode = arguments[count - 1];

	__builtin___clear_cache(place, place + sizeof(code));
	if (strcmp(mode, "late") != 0)
		name(place, "first name");
	do
		compiled(called_back);
	while (strcmp(mode, "serve") == 0);
	do
		usleep(300000);
	while (strcmp(mode, "twice") == 0 && access("gate", F_OK) != 0);
	name(place, "second name");
	if (strcmp(mode, "twice") == 0)
		compiled(called_back);
	return 0;
}
