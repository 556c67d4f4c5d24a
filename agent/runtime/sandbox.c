#include "agent/runtime/sandbox.h"

#include <linux/audit.h>

#include "agent/runtime/text.h"
#include "core/machine.h"
#include "core/seccomp_filter.h"

enum { MAX_FILTERS = 64, MAX_FILTER_STEPS = 2 * BPF_MAXINSNS };

/* A filter of one thread is taken for one of all, which errs on the safe side. */
static struct {
	uint32_t changes_under_way;
	bool forbids_all;
	uint32_t filter_count;
	uint32_t steps_used;
	/* Each is NULL until it is whole. */
	const struct sock_filter *filters[MAX_FILTERS];
	struct sock_filter steps[MAX_FILTER_STEPS];
} sandbox;

bool sandbox_spares(long number, long a, long b, long c, long d, long e)
{
	struct seccomp_data call = {
		(int)number,
		SECCOMP_ARCHITECTURE,
		(uintptr_t)safe_syscall,
		{(uint64_t)a, (uint64_t)b, (uint64_t)c, (uint64_t)d, (uint64_t)e}};

	if (__atomic_load_n(&sandbox.changes_under_way, __ATOMIC_ACQUIRE) ||
	    LOAD_ONCE(sandbox.forbids_all))
		return false;
	for (size_t i = 0; i < MAX_FILTERS && i < LOAD_ONCE(sandbox.filter_count); i++) {
		const struct sock_filter *filter =
			__atomic_load_n(&sandbox.filters[i], __ATOMIC_ACQUIRE);

		if (!filter || !verdict_is_harmless(filter_verdict(filter, &call)))
			return false;
	}
	return true;
}

long safe_syscall(long number, long a, long b, long c, long d, long e)
{
	return sandbox_spares(number, a, b, c, d, e) ? raw_syscall(number, a, b, c, d, e)
						     : SANDBOX_REFUSAL;
}

void sandbox_begin_change(void)
{
	__sync_fetch_and_add(&sandbox.changes_under_way, 1);
}

void sandbox_end_change(const struct sock_fprog *installed)
{
	if (installed) {
		uint32_t number = __sync_fetch_and_add(&sandbox.filter_count, 1);
		uint32_t first = __sync_fetch_and_add(&sandbox.steps_used, installed->len);

		if (number < MAX_FILTERS && first + installed->len <= MAX_FILTER_STEPS) {
			put_bytes(&sandbox.steps[first], installed->filter,
				  installed->len * sizeof(*installed->filter));
			__atomic_store_n(&sandbox.filters[number], &sandbox.steps[first],
					 __ATOMIC_RELEASE);
		} else {
			sandbox_forbid_all();
		}
	}
	__sync_fetch_and_sub(&sandbox.changes_under_way, 1);
}

void sandbox_adopt(const struct sock_filter *steps, const uint32_t *starts, uint32_t count)
{
	for (uint32_t i = 0; i < count && i < MAX_FILTERS; i++)
		sandbox.filters[i] = &steps[starts[i]];
	sandbox.filter_count = count;
}

void sandbox_forbid_all(void)
{
	sandbox.forbids_all = true;
}

uint32_t sandbox_filter_count(void)
{
	return LOAD_ONCE(sandbox.filter_count);
}

void *safe_mmap(uintptr_t wish, size_t size, int protection, int flags, int fd)
{
	long mapped = safe_syscall(SYS_mmap, (long)wish, (long)size, protection, flags, fd);

	return is_mapping(mapped) ? (void *)mapped : NULL;
}

bool safe_mprotect(uintptr_t address, size_t size, int protection)
{
	return safe_syscall(SYS_mprotect, (long)address, (long)size, protection, 0, 0) == 0;
}

void safe_munmap(const void *address, size_t size)
{
	safe_syscall(SYS_munmap, (long)address, (long)size, 0, 0, 0);
}

void safe_close(long fd)
{
	if (fd >= 0)
		safe_syscall(SYS_close, fd, 0, 0, 0, 0);
}
