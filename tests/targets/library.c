/* A shared library with the span lib:call. Its constructor makes one call of its own. */
#include <probe.h>

void library_work(long count);

void library_work(long count)
{
	for (long i = 0; i < count; i++) {
		PROBE_LAZY(lib, call__start, i);
		PROBE(lib, call__end);
	}
}

__attribute__((constructor)) static void work_once(void)
{
	library_work(1);
}
