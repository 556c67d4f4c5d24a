#include "agent/runtime/sandbox.h"

#include <linux/audit.h>

#include "agent/runtime/text.h"
#include "core/instance.h"
#include "core/machine.h"
#include "core/seccomp_filter.h"

enum { MAX_FILTERS = 64, MAX_FILTER_STEPS = 2 * BPF_MAXINSNS, WORKSPACES = 128 };

/* A filter of one thread is taken for one of all, which errs on the safe side. */
static struct {
	uint32_t changes_under_way;
	/* Its low bit tells under which count a call is noted while it is under way. */
	uint32_t phase;
	bool forbids_all;
	uint32_t filter_count;
	uint32_t steps_used;
	/* Each is NULL until it is whole. */
	const struct sock_filter *filters[MAX_FILTERS];
	struct sock_filter steps[MAX_FILTER_STEPS];
} sandbox;

/* What it takes to run the filters. A hit has too little stack for it. */
struct workspace {
	struct seccomp_data call;
	struct filter_state state;
	bool is_taken;
};

static struct workspace workspaces[WORKSPACES];

__attribute__((noinline, flatten)) static bool filters_spare(struct workspace *space)
{
	for (size_t i = 0; i < MAX_FILTERS && i < LOAD_ONCE(sandbox.filter_count); i++) {
		const struct sock_filter *filter =
			__atomic_load_n(&sandbox.filters[i], __ATOMIC_ACQUIRE);

		if (!filter ||
		    !verdict_is_harmless(filter_run(filter, &space->call, &space->state)))
			return false;
	}
	return true;
}

static bool hears_of_filters(void);

SHARED void describe_call(struct seccomp_data *call, long number, long a, long b, long c, long d,
			  long e)
{
	*call = (struct seccomp_data){
		(int)number,
		SECCOMP_ARCHITECTURE,
		(uintptr_t)safe_syscall,
		{(uint64_t)a, (uint64_t)b, (uint64_t)c, (uint64_t)d, (uint64_t)e, 0}};
}

SHARED bool forbids_all(void)
{
	return __atomic_load_n(&sandbox.changes_under_way, __ATOMIC_ACQUIRE) ||
	       LOAD_ONCE(sandbox.forbids_all) || !hears_of_filters();
}

bool sandbox_spares(long number, long a, long b, long c, long d, long e)
{
	struct workspace space;

	describe_call(&space.call, number, a, b, c, d, e);
	return !forbids_all() && filters_spare(&space);
}

/* NULL if all are taken. To wait could be to wait for the code that a signal has interrupted. */
SHARED struct workspace *take_workspace(void)
{
	/* Each thread begins at a place of its own. */
	struct workspace *first =
		&workspaces[slot_for_key((uintptr_t)__builtin_thread_pointer(), WORKSPACES / 2)];

	for (struct workspace *space = first; space < workspaces + WORKSPACES; space++)
		if (!__atomic_exchange_n(&space->is_taken, true, __ATOMIC_ACQUIRE))
			return space;
	return NULL;
}

__attribute__((noinline)) static long call_without_workspace(long number, long a, long b, long c,
							     long d, long e)
{
	return sandbox_spares(number, a, b, c, d, e) ? raw_syscall(number, a, b, c, d, e)
						     : SANDBOX_REFUSAL;
}

SHARED long call_if_spared(long number, long a, long b, long c, long d, long e)
{
	if (forbids_all())
		return SANDBOX_REFUSAL;
	if (!LOAD_ONCE(sandbox.filter_count))
		return raw_syscall(number, a, b, c, d, e);

	struct workspace *space = take_workspace();

	if (!space)
		return call_without_workspace(number, a, b, c, d, e);
	describe_call(&space->call, number, a, b, c, d, e);

	/* The arguments are read back, so that they need not be kept on the stack. */
	const volatile __u64 *given = space->call.args;
	long result = filters_spare(space) ? raw_syscall(LOAD_ONCE(space->call.nr), (long)given[0],
							 (long)given[1], (long)given[2],
							 (long)given[3], (long)given[4])
					   : SANDBOX_REFUSAL;

	__atomic_store_n(&space->is_taken, false, __ATOMIC_RELEASE);
	return result;
}

#ifdef INJECTED

extern struct boot_record boot __attribute__((visibility("hidden")));

#define CALLS_UNDER_WAY (((struct identity_page *)boot.identity)->calls)

enum {
	CALL_COUNTS = sizeof(CALLS_UNDER_WAY) / sizeof(*CALLS_UNDER_WAY),
	/* About a second. A thread may be stopped in a call, or be the one that waits. */
	MAX_SPINS = 1 << 30,
};

static bool hears_of_filters(void)
{
	return LOAD_ONCE(boot.guards.are_in);
}

/* With SECCOMP_FILTER_FLAG_TSYNC, another thread's filter can come between the check and the call.
 */
long safe_syscall(long number, long a, long b, long c, long d, long e)
{
	uint32_t own = slot_for_key((uintptr_t)__builtin_thread_pointer() >> 12, CALL_COUNTS);
	uint32_t *count = &CALLS_UNDER_WAY[own].by_phase[LOAD_ONCE(sandbox.phase) % 2];

	__sync_fetch_and_add(count, 1);

	long result = call_if_spared(number, a, b, c, d, e);

	__sync_fetch_and_sub(count, 1);
	return result;
}

/* New calls go to the other count meanwhile, so that busy threads cannot keep one from zero. */
void sandbox_await_calls(void)
{
	uint32_t spins = 0;

	for (int round = 0; round < 2; round++) {
		uint32_t phase = __sync_fetch_and_add(&sandbox.phase, 1) % 2;

		for (size_t i = 0; i < CALL_COUNTS; i++)
			while ((int32_t)LOAD_ONCE(CALLS_UNDER_WAY[i].by_phase[phase]) > 0 &&
			       spins < MAX_SPINS)
				spins++;
	}
}

#else

static bool hears_of_filters(void)
{
	return true;
}

long safe_syscall(long number, long a, long b, long c, long d, long e)
{
	return call_if_spared(number, a, b, c, d, e);
}

#endif

void sandbox_begin_change(void)
{
	__sync_fetch_and_add(&sandbox.changes_under_way, 1);
}

struct sock_filter *sandbox_room_for_filter(uint32_t length)
{
	if (LOAD_ONCE(sandbox.steps_used) >= MAX_FILTER_STEPS)
		return NULL;

	uint32_t first = __sync_fetch_and_add(&sandbox.steps_used, length);

	return first + length <= MAX_FILTER_STEPS ? &sandbox.steps[first] : NULL;
}

void sandbox_add_filter(const struct sock_filter *copy)
{
	uint32_t number = __sync_fetch_and_add(&sandbox.filter_count, 1);

	if (copy && number < MAX_FILTERS)
		__atomic_store_n(&sandbox.filters[number], copy, __ATOMIC_RELEASE);
	else
		sandbox_forbid_all();
}

void sandbox_end_change(const struct sock_fprog *installed)
{
	if (installed) {
		struct sock_filter *copy = sandbox_room_for_filter(installed->len);

		if (copy)
			put_bytes(copy, installed->filter, installed->len * sizeof(*copy));
		sandbox_add_filter(copy);
	}
	__sync_fetch_and_sub(&sandbox.changes_under_way, 1);
}

void sandbox_adopt(const struct sock_filter *steps, const uint32_t *starts, uint32_t count)
{
	for (uint32_t i = 0; i < count && i < MAX_FILTERS; i++)
		sandbox.filters[i] = &steps[starts[i]];
	__sync_bool_compare_and_swap(&sandbox.filter_count, 0, count);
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
