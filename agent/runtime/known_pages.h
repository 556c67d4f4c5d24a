/*
 * Lets a hit follow a pointer that may be bad with a plain load, and not through the kernel.
 *
 * A page is known once the kernel has read from it. It stays so until the program takes it away,
 * which needs a system call, and each of those has a hook before and behind it. In between, no page
 * counts as known.
 *
 * A hit holds its page while it reads. The hook before a call waits for those who hold a page that
 * is about to go, and then forgets those pages. So it only ever waits for a hit that is following a
 * dangling pointer at that moment.
 */
#pragma once

#include "agent/runtime/slots.h"

enum { KNOWN_PAGE_SHIFT = 12, KNOWN_PAGES = 1 << 13, PAGE_HOLDS = 128 };

/* Above these, a process's `page_state` counts the calls that are taking memory away. */
enum { PAGES_ARE_CLAIMED = 1, PAGES_ARE_CLEARED = 2, PAGES_ARE_GIVEN_UP = 4, ONE_UNMAPPING = 8 };

struct known_pages {
	/* The number of a page, or 0. */
	struct {
		uint64_t page;
	} __attribute__((aligned(64))) holds[PAGE_HOLDS];
	uint64_t pages[KNOWN_PAGES];
};

extern struct known_pages known_pages __attribute__((visibility("hidden")));

/* An allocator's arenas are all aligned alike. */
SHARED uint64_t *entry_of_page(uint64_t page)
{
	return &known_pages.pages[(page + page / KNOWN_PAGES * 1237) % KNOWN_PAGES];
}

SHARED void release_page(uint64_t *hold)
{
	__atomic_store_n(hold, 0, __ATOMIC_RELEASE);
}

/* Until it is released, a page that is there stays. NULL if that cannot be promised. */
SHARED uint64_t *hold_page(const struct thread_state *thread, uint64_t page)
{
	uint64_t *hold = &known_pages.holds[thread->owner_id % PAGE_HOLDS].page;

	if (!LIKELY(page && compare_and_swap(hold, 0, page)))
		return NULL;
	if (LIKELY(__atomic_load_n(&runtime.identity->page_state, __ATOMIC_SEQ_CST) ==
			   (PAGES_ARE_CLAIMED | PAGES_ARE_CLEARED) &&
		   !LOAD_ONCE(runtime.shared->page_trust.is_forbidden)))
		return hold;
	release_page(hold);
	return NULL;
}

/* The same, and NULL unless its page is known. */
SHARED uint64_t *hold_known_page(const struct thread_state *thread, uint64_t address)
{
	uint64_t page = address >> KNOWN_PAGE_SHIFT;
	uint64_t *hold =
		LIKELY(LOAD_ONCE(*entry_of_page(page)) == page) ? hold_page(thread, page) : NULL;

	if (!hold || LIKELY(LOAD_ONCE(*entry_of_page(page)) == page))
		return hold;
	release_page(hold);
	return NULL;
}

/* Before a process's first hit. A fork wipes its state, and may have left some pages behind. */
void prepare_known_pages(void);
/* For a read through the kernel: NULL unless its page may become known by that. */
uint64_t *hold_new_page(const struct thread_state *thread, uint64_t address);

/* For a hook with ACTION_WATCH_MEMORY. */
void watch_memory(const struct hook *hook, const uint64_t *registers);
