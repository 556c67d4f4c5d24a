#include "agent/runtime/known_pages.h"

#include <linux/errno.h>
#include <linux/mman.h>
#include <linux/prctl.h>

#include "agent/machine/stub.h"

/* Higher bits may be a tag, so that one page has several addresses. */
#define FIRST_TAGGED_ADDRESS (1ULL << 56)

struct known_pages known_pages;

/* A child of a fork must not begin anew. */
static bool was_given_up;

/* The kernel reads a page whatever its protection key or its tag says, and a load does not. */
static bool may_fault_by_other_rules(void)
{
	enum { FIRST_KEYS = 2 };

	/* It tests that the key is in use before it looks for the page, which is never there. */
	for (long key = 1; key <= FIRST_KEYS; key++) {
		long result = safe_syscall(SYS_pkey_mprotect, (long)FIRST_TAGGED_ADDRESS / 2,
					   (long)runtime.page_bytes, PROT_NONE, key, 0);

		if (result != -EINVAL && result != -ENOSYS)
			return true;
	}
	return IS_ARM64 && safe_syscall(SYS_prctl, PR_GET_TAGGED_ADDR_CTRL, 0, 0, 0, 0) > 0;
}

void prepare_known_pages(void)
{
	uint64_t *state = &runtime.identity->page_state;

	if (!runtime.shared->page_trust.is_wanted ||
	    (__sync_fetch_and_or(state, PAGES_ARE_CLAIMED) & PAGES_ARE_CLAIMED))
		return;
	for (size_t i = 0; i < KNOWN_PAGES; i++)
		if (LOAD_ONCE(known_pages.pages[i]))
			known_pages.pages[i] = 0;
	for (size_t i = 0; i < PAGE_HOLDS; i++)
		release_page(&known_pages.holds[i].page);
	__sync_fetch_and_or(state, LOAD_ONCE(was_given_up) || may_fault_by_other_rules()
					   ? PAGES_ARE_GIVEN_UP
					   : PAGES_ARE_CLEARED);
}

uint64_t *hold_new_page(const struct thread_state *thread, uint64_t address)
{
	const struct page_trust *trust = &runtime.shared->page_trust;

	if (!LOAD_ONCE(trust->is_allowed) || address >= FIRST_TAGGED_ADDRESS)
		return NULL;

	uint64_t *hold = hold_page(thread, address >> KNOWN_PAGE_SHIFT);

	if (!hold || !is_distrusted(trust, address))
		return hold;
	release_page(hold);
	return NULL;
}

/* A signal handler may have jumped out of the hit, which then never lets go. */
static void await_release(uint64_t *hold, uint64_t page)
{
	enum { MOST_SPINS = 10000, MOST_NAPS = 1000 };
	static const struct timespec nap = {.tv_nsec = 100000};

	for (int tries = 0; __atomic_load_n(hold, __ATOMIC_ACQUIRE) == page; tries++) {
		if (tries == MOST_SPINS + MOST_NAPS)
			compare_and_swap(hold, page, 0);
		else if (tries >= MOST_SPINS)
			safe_syscall(SYS_nanosleep, (long)&nap, 0, 0, 0, 0);
	}
}

static void forget_pages(uint64_t start, uint64_t size_bytes)
{
	uint64_t first = start % FIRST_TAGGED_ADDRESS >> KNOWN_PAGE_SHIFT;
	/* The kernel rounds a size up to its own pages, which may be larger. */
	uint64_t count = (((size_bytes - 1) | (runtime.page_bytes - 1)) >> KNOWN_PAGE_SHIFT) + 1;

	if (size_bytes == 0 || !(LOAD_ONCE(runtime.identity->page_state) & PAGES_ARE_CLEARED))
		return;
	for (size_t i = 0; i < PAGE_HOLDS; i++) {
		uint64_t page = __atomic_load_n(&known_pages.holds[i].page, __ATOMIC_SEQ_CST);

		if (page && page - first < count)
			await_release(&known_pages.holds[i].page, page);
	}
	for (uint64_t i = 0; i < count && i < KNOWN_PAGES; i++) {
		uint64_t *entry =
			count < KNOWN_PAGES ? entry_of_page(first + i) : &known_pages.pages[i];
		uint64_t page = LOAD_ONCE(*entry);

		if (page && page - first < count)
			*entry = 0;
	}
}

static void give_up(void)
{
	was_given_up = true;
	if (!(__sync_fetch_and_or(&runtime.identity->page_state, PAGES_ARE_GIVEN_UP) &
	      PAGES_ARE_GIVEN_UP))
		forget_pages(0, UINT64_MAX);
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

static uint64_t argument_at(const uint64_t *registers, size_t index)
{
	static const uint8_t numbers[] = {SYSTEM_CALL_ARGUMENTS};

	return registers[numbers[index]];
}

static void before_call(const uint64_t *registers)
{
	int number = (int)registers[SYSCALL_NUMBER_REGISTER];
	uint64_t start = argument_at(registers, 0);
	uint64_t size_bytes = argument_at(registers, 1);

	__sync_fetch_and_add(&runtime.identity->page_state, ONE_UNMAPPING);
	switch (number) {
	case SYS_brk:
		before_brk(start);
		break;
	case SYS_mmap:
		if (argument_at(registers, 3) & MAP_FIXED)
			forget_pages(start, size_bytes);
		break;
	case SYS_mremap:
		if (is_distrusted(&runtime.shared->page_trust, start))
			give_up();
		if (argument_at(registers, 3) & MREMAP_FIXED)
			forget_pages(argument_at(registers, 4), argument_at(registers, 2));
		forget_pages(start, size_bytes);
		break;
	case SYS_munmap:
	case SYS_mprotect:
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

/* A huge page that was given back may not be there to be had again. */
static void behind_mmap(const uint64_t *registers)
{
	uint64_t start = registers[SYSCALL_RESULT_REGISTER];

	if (is_mapping((long)start) &&
	    (argument_at(registers, 3) & (MAP_ANONYMOUS | MAP_HUGETLB)) != MAP_ANONYMOUS)
		distrust_pages(&runtime.shared->page_trust, start,
			       start + argument_at(registers, 1));
}

OUT_OF_LINE void watch_memory(const struct hook *hook, const uint64_t *registers)
{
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
