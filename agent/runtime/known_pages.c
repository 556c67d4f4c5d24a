#include "agent/runtime/known_pages.h"

#include <linux/errno.h>
#include <linux/membarrier.h>
#include <linux/mman.h>

#include "agent/machine/stub.h"

/* Higher bits may be a tag, so that one page has several addresses. */
#define FIRST_TAGGED_ADDRESS (1ULL << 47)

uint32_t known_pages[KNOWN_PAGES];

/* A child of a fork must not begin anew. */
static bool was_given_up;
static bool has_pushed_out;

/* The kernel reads a page whatever its protection key says, and a load does not. */
static bool uses_protection_keys(void)
{
	enum { FIRST_KEYS = 2 };

	/* It tests that the key is in use before it looks for the page, which is never there. */
	for (long key = 1; key <= FIRST_KEYS; key++) {
		long result = safe_syscall(SYS_pkey_mprotect, 1L << 56, (long)runtime.page_bytes,
					   PROT_NONE, key, 0);

		if (result != -EINVAL && result != -ENOSYS)
			return true;
	}
	return false;
}

void prepare_known_pages(void)
{
	uint64_t *state = &runtime.identity->page_state;

	if (!runtime.rseq_offset ||
	    (__sync_fetch_and_or(state, PAGES_ARE_CLAIMED) & PAGES_ARE_CLAIMED))
		return;
	for (size_t i = 0; i < KNOWN_PAGES; i++)
		if (LOAD_ONCE(known_pages[i]))
			known_pages[i] = 0;
	__sync_fetch_and_or(state, LOAD_ONCE(was_given_up) || uses_protection_keys()
					   ? PAGES_ARE_GIVEN_UP
					   : PAGES_ARE_CLEARED);
}

uint32_t begin_learning_page(const struct thread_state *thread, uint64_t address)
{
	const struct page_trust *trust = &runtime.shared->page_trust;
	uint32_t *entry = entry_of_page(address >> KNOWN_PAGE_SHIFT);
	uint32_t mark = PAGE_IS_PENDING | (uint32_t)thread->owner_id;
	uint32_t before = LOAD_ONCE(*entry);

	if (!runtime.rseq_offset || !LOAD_ONCE(trust->is_allowed) ||
	    address >= FIRST_TAGGED_ADDRESS || is_distrusted(trust, address) ||
	    before == tag_of_page(address >> KNOWN_PAGE_SHIFT))
		return 0;
	/* A load from the page that is pushed out may be under way, and must be broken off too. */
	if (before)
		__atomic_store_n(&has_pushed_out, true, __ATOMIC_SEQ_CST);
	if (!__sync_bool_compare_and_swap(entry, before, mark))
		return 0;
	if (LOAD_ONCE(runtime.identity->page_state) == (PAGES_ARE_CLAIMED | PAGES_ARE_CLEARED))
		return mark;
	end_learning_page(mark, address, false);
	return 0;
}

void end_learning_page(uint32_t mark, uint64_t address, bool was_read)
{
	uint64_t page = address >> KNOWN_PAGE_SHIFT;

	if (mark)
		__sync_bool_compare_and_swap(entry_of_page(page), mark,
					     was_read ? (uint32_t)tag_of_page(page) : 0);
}

static bool forget_entry(uint32_t *entry, uint64_t first_tag, uint64_t last_tag)
{
	uint32_t tag = LOAD_ONCE(*entry);

	return (tag >= PAGE_IS_PENDING || (tag >= first_tag && tag <= last_tag)) &&
	       __atomic_exchange_n(entry, 0, __ATOMIC_SEQ_CST);
}

/* False if the kernel could not be asked to break off the loads that are under way. */
static bool try_to_forget(uint64_t start, uint64_t size_bytes)
{
	uint64_t first = start % FIRST_TAGGED_ADDRESS >> KNOWN_PAGE_SHIFT;
	uint64_t count = ((size_bytes - 1) >> KNOWN_PAGE_SHIFT) + 1;
	bool may_be_loading = false;

	if (size_bytes == 0 || !(LOAD_ONCE(runtime.identity->page_state) & PAGES_ARE_CLEARED))
		return true;
	for (uint64_t page = first; count < KNOWN_PAGES && page < first + count; page++)
		may_be_loading |=
			forget_entry(entry_of_page(page), tag_of_page(page), tag_of_page(page));
	for (size_t i = 0; count >= KNOWN_PAGES && i < KNOWN_PAGES; i++)
		may_be_loading |= forget_entry(&known_pages[i], tag_of_page(first),
					       tag_of_page(first + count));
	/* Another thread may have forgotten them just now. */
	if (!may_be_loading && !LOAD_ONCE(has_pushed_out) &&
	    LOAD_ONCE(runtime.identity->page_state) < 2 * ONE_UNMAPPING)
		return true;
	has_pushed_out = false;
	return safe_syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ, 0, 0, 0, 0) == 0;
}

/* Where a sandbox forbids the barrier, it gives a load a thousand times as long as that takes. */
static void give_up(void)
{
	enum { SPINS = 100000 };

	was_given_up = true;
	if (__sync_fetch_and_or(&runtime.identity->page_state, PAGES_ARE_GIVEN_UP) &
	    PAGES_ARE_GIVEN_UP)
		return;
	has_pushed_out = true;
	for (int i = try_to_forget(0, UINT64_MAX) ? SPINS : 0; i < SPINS; i++)
		COMPILER_BARRIER();
}

static void forget_pages(uint64_t start, uint64_t size_bytes)
{
	if (!LOAD_ONCE(was_given_up) && !try_to_forget(start, size_bytes))
		give_up();
}

/* Where the heap ends is not known until the program has moved that end. */
static void before_brk(uint64_t wanted)
{
	static uint64_t highest;
	uint64_t end = LOAD_ONCE(highest) ?: FIRST_TAGGED_ADDRESS;

	if (wanted && wanted < end)
		forget_pages(wanted, end - wanted + runtime.page_bytes);
	raise_to(&highest, wanted);
}

static void before_call(const uint64_t *registers)
{
	int number = (int)registers[SYSCALL_NUMBER_REGISTER];
	uint64_t start = system_call_argument(registers, 0);
	uint64_t size_bytes = system_call_argument(registers, 1);

	__sync_fetch_and_add(&runtime.identity->page_state, ONE_UNMAPPING);
	switch (number) {
	case SYS_brk:
		before_brk(start);
		break;
	case SYS_mmap:
		if (system_call_argument(registers, 3) & MAP_FIXED)
			forget_pages(start, size_bytes);
		break;
	case SYS_mremap:
		if (is_distrusted(&runtime.shared->page_trust, start))
			give_up();
		if (system_call_argument(registers, 3) & MREMAP_FIXED)
			forget_pages(system_call_argument(registers, 4),
				     system_call_argument(registers, 2));
		forget_pages(start, size_bytes);
		break;
	case SYS_mprotect:
		/* With that flag it begins where the mapping does. */
		if (system_call_argument(registers, 2) & PROT_GROWSDOWN)
			forget_pages(0, start);
		if (!(system_call_argument(registers, 2) & PROT_READ))
			forget_pages(start, size_bytes);
		break;
	case SYS_munmap:
	case SYS_madvise:
		forget_pages(start, size_bytes);
		break;
	case SYS_shmat:
	case SYS_shmdt:
		forget_pages(0, UINT64_MAX);
		break;
	default:
		give_up();
	}
}

/* The call may have begun before its hooks came, or before a fork. */
static void behind_call(void)
{
	uint64_t *place = &runtime.identity->page_state;
	uint64_t state;

	do
		state = LOAD_ONCE(*place);
	while (state >= ONE_UNMAPPING && !compare_and_swap(place, state, state - ONE_UNMAPPING));
}

void unmap_own_memory(const void *address, size_t size)
{
	__sync_fetch_and_add(&runtime.identity->page_state, ONE_UNMAPPING);
	forget_pages((uintptr_t)address, size);
	safe_munmap(address, size);
	behind_call();
}

/* A huge page that was given back may not be there to be had again. */
static void behind_mmap(const uint64_t *registers)
{
	uint64_t start = registers[SYSCALL_RESULT_REGISTER];

	if (is_mapping((long)start) &&
	    (system_call_argument(registers, 3) & (MAP_ANONYMOUS | MAP_HUGETLB)) != MAP_ANONYMOUS)
		distrust_pages(&runtime.shared->page_trust, start,
			       start + system_call_argument(registers, 1));
}

OUT_OF_LINE void watch_memory(const struct hook *hook, const uint64_t *registers)
{
	if (hook->guard <= WATCH_BEFORE &&
	    (int)registers[SYSCALL_NUMBER_REGISTER] == SYS_userfaultfd)
		runtime.shared->page_trust.has_userfaults = true;
	if (hook->guard == WATCH_BEHIND_MMAP)
		behind_mmap(registers);
	if (hook->guard == WATCH_BEFORE)
		before_call(registers);
	else if (hook->guard != WATCH_ANY_CALL)
		behind_call();
	/* Nothing there tells when it is over. */
	else if (may_take_memory_away((int)registers[SYSCALL_NUMBER_REGISTER]))
		give_up();
}
