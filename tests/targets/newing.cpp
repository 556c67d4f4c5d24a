// Each form of operator new. With OWN_NEW the program has its own, which serves small sizes itself.
#include <cstdio>
#include <cstdlib>
#include <malloc.h>
#include <new>
#include <probe.h>

static void *volatile kept;

#ifdef OWN_NEW
alignas(16) static char pool[1 << 20];
static size_t used;

__attribute__((noinline)) static void *take_large(size_t size)
{
	kept = malloc(size + 16);
	return kept;
}

__attribute__((OWN_NEW)) void *operator new(size_t size)
{
	return size > 25 ? take_large(size)
			 : pool + __atomic_fetch_add(&used, 32, __ATOMIC_RELAXED);
}

void operator delete(void *) noexcept
{
}
#endif

// 10 allocations of 1,000 bytes. Some neighbours have the same size, as a request that is passed on
// has.
extern "C" __attribute__((noinline)) void every_form()
{
	const std::align_val_t line{64};

	kept = operator new(10);
	kept = malloc(10);
	kept = operator new[](20);
	kept = operator new(30, std::nothrow);
	kept = operator new[](30, std::nothrow);
	kept = operator new(100, line);
	kept = operator new[](100, line);
	kept = operator new(200, line, std::nothrow);
	kept = operator new[](200, line, std::nothrow);
	kept = pvalloc(300);
}

int main()
{
	every_form();
	for (int i = 0; i < 10; i++) {
		PROBE_SCOPE(a, forms);
		every_form();
	}
	puts("done");
}
