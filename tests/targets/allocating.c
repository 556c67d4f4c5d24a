/* Usage: allocating [CALLS]. Each span makes a known number of allocations. */
#include <malloc.h>
#include <probe.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread void *volatile kept;
static void *volatile nothing;

static void use(void *block)
{
	kept = block;
	free(kept);
	kept = NULL;
}

/* 9 allocations of 1,900 bytes. In glibc several of these go on to malloc. */
__attribute__((noinline)) static void every_kind(void)
{
	void *block = NULL;

	use(malloc(100));
	use(calloc(10, 10));
	kept = realloc(nothing, 100);
	use(realloc(kept, 1000));
	use(memalign(8, 100));
	use(aligned_alloc(64, 128));
	if (posix_memalign(&block, 16, 100) == 0)
		use(block);
	use(valloc(172));
	use(malloc(100));
}

/* One call site reaches either function by a jump. */
__attribute__((noinline)) static void *resize(void *block, size_t size)
{
	return block ? realloc(block, size) : malloc(size);
}

static void *work(void *calls)
{
	for (long i = 0; i < (long)calls; i++) {
		PROBE_SCOPE(a, outer);
		use(malloc(7));
		{
			PROBE_SCOPE(a, kinds);
			every_kind();
		}
		{
			PROBE_SCOPE_LABEL(a, alike, "64");
			for (volatile int step = 0; step < 4; step++) {
				kept = resize(kept, 64);
				if (step % 2)
					use(kept);
			}
		}
		PROBE_SCOPE(a, none);
		use(malloc((size_t)nothing - 1));
	}
	return NULL;
}

int main(int argc, char **argv)
{
	void *calls = (void *)(argc > 1 ? strtol(argv[1], NULL, 10) : 1000);
	pthread_t other;

	use(malloc(1));
	pthread_create(&other, NULL, work, calls);
	work(calls);
	pthread_join(other, NULL);
	puts("done");
	return 0;
}
