/* Usage: vandal SEED [rings]    Fills the memory that it shares with rust_perf with noise, and
 * ends. */
#include <probe.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/agent_rings.h"

enum { SPOILED_BYTES = 2 << 20, SPOILED_ITEMS = 100000 };

static void spoil_ring(struct ring *ring, unsigned seed)
{
	for (size_t i = 0; i < SPOILED_ITEMS; i++)
		ring->items[i] = (struct ring_item){
			(uint64_t)(rand_r(&seed) % 3) << 32 | (uint64_t)rand_r(&seed) % 4,
			(uint64_t)rand_r(&seed) << STAMP_TIME_SHIFT | (uint64_t)rand_r(&seed) % 16,
		};
	__atomic_store_n(&ring->head, FIRST_RING_POSITION + SPOILED_ITEMS, __ATOMIC_RELEASE);
}

int main(int argc, char **argv)
{
	unsigned seed = (unsigned)strtoul(argv[1], NULL, 10);
	FILE *maps = fopen("/proc/self/maps", "r");
	uint32_t *words = NULL;
	char line[512];

	PROBE(vandal, call__start);
	PROBE(vandal, call__end);
	while (!words && fgets(line, sizeof(line), maps))
		if (strstr(line, "memfd:rust_perf"))
			words = (uint32_t *)strtoul(line, NULL, 16);
	fclose(maps);
	if (!words)
		return 1;
	if (argc > 2)
		spoil_ring(
			(void *)((char *)words + ((struct shared_memory *)words)->threads[0].ring),
			seed);
	/* Small numbers and aligned offsets get further than pure noise does. */
	for (size_t i = 0; i < SPOILED_BYTES / sizeof(*words); i++) {
		uint32_t noise = (uint32_t)rand_r(&seed);
		uint32_t kinds[] = {0, noise % 4, noise % SPOILED_BYTES / 64 * 64,
				    noise * 2654435761U};

		words[i] = kinds[rand_r(&seed) % 4];
	}
	_exit(0);
}
