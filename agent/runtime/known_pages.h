/*
 * Lets a hit follow a pointer that may be bad with a plain load, and not through the kernel.
 *
 * A page is known once the kernel has read from it. It stays so until the program takes it away,
 * which needs a system call, and each of those has a hook before and behind it. The first forgets
 * the pages, and until the second none becomes known.
 *
 * The test and the load are one restartable sequence. The kernel breaks that off if the thread is
 * preempted or gets a signal, and on the other processors when the first hook asks it to. So no
 * load comes after its page was forgotten, and nobody waits for anybody.
 */
#pragma once

#include "agent/runtime/slots.h"

enum { KNOWN_PAGE_SHIFT = 12, KNOWN_PAGES = 1 << 13 };

/* Above these, a process's `page_state` counts the calls that are taking memory away. */
enum { PAGES_ARE_CLAIMED = 1, PAGES_ARE_CLEARED = 2, PAGES_ARE_GIVEN_UP = 4, ONE_UNMAPPING = 8 };

/* With a thread's index, for an entry whose page that thread has the kernel read. No tag has it. */
#define PAGE_IS_PENDING (1U << 31)

/* Each has the tag of a page, or 0. */
extern uint32_t known_pages[KNOWN_PAGES] __attribute__((visibility("hidden")));

/* With its entry, this tells which page it is. */
SHARED uint64_t tag_of_page(uint64_t page)
{
	return page / KNOWN_PAGES + 1;
}

/* An allocator's arenas are all aligned alike, so the tag shifts it. */
SHARED uint32_t *entry_of_page(uint64_t page)
{
	return &known_pages[(page + tag_of_page(page) * 1237) % KNOWN_PAGES];
}

/* False unless the eight bytes at the address lie in one page, which is known. */
SHARED bool load_known_word(uint64_t address, uint64_t *word)
{
#ifdef __x86_64__
	uint64_t page = address >> KNOWN_PAGE_SHIFT;
	/* That of the last byte, which may lie in the next page. */
	uint64_t tag = tag_of_page(page) | (page != (address + 7) >> KNOWN_PAGE_SHIFT) * UINT64_MAX;
	uint64_t room;

	if (!LIKELY(tag < PAGE_IS_PENDING && runtime.rseq_offset &&
		    (LOAD_ONCE(runtime.identity->page_state) & (ONE_UNMAPPING - 1)) ==
			    (PAGES_ARE_CLAIMED | PAGES_ARE_CLEARED)))
		return false;
	/*
	 * A `struct rseq` has the processor at 4, negative if it is not in use, and the sequence
	 * at 8. That is cleared afterwards, since the kernel would look at it after we have been
	 * unmapped.
	 */
	__asm__ volatile(".pushsection .data\n.balign 32\n"
			 "1: .long 0, 0\n.quad 2f, 3f - 2f, 4f\n.popsection\n"
			 "cmpl $0, %%fs:4(%[rseq])\njl 4f\n"
			 "lea 1b(%%rip), %[room]\nmov %[room], %%fs:8(%[rseq])\n"
			 "2: cmpl $0, %[is_forbidden]\njne 4f\n"
			 "cmp %k[tag], %[entry]\njne 4f\nmov (%[address]), %[room]\n"
			 "3: jmp 5f\n"
			 ".byte 0x0f, 0xb9, 0x3d\n.long %c[signature]\n"
			 "4: xor %k[tag], %k[tag]\n"
			 "5: movq $0, %%fs:8(%[rseq])"
			 : [room] "=&r"(room), [tag] "+&r"(tag)
			 : [rseq] "r"(runtime.rseq_offset), [entry] "m"(*entry_of_page(page)),
			   [is_forbidden] "m"(runtime.shared->page_trust.is_forbidden),
			   [address] "r"(address), [signature] "i"(GLIBC_RSEQ_SIGNATURE)
			 : "cc", "memory");
	*word = room;
	return LIKELY(tag);
#else
	return false;
#endif
}

/* Before a process's first hit. A fork wipes its state, and may have left some pages behind. */
void prepare_known_pages(void);
/* These two go around a read through the kernel. The first returns what the second needs. */
uint32_t begin_learning_page(const struct thread_state *thread, uint64_t address);
void end_learning_page(uint32_t mark, uint64_t address, bool was_read);

/* For what has been mapped for a while, since a stray pointer may have made it known. */
void unmap_own_memory(const void *address, size_t size);
/* For a hook with ACTION_WATCH_MEMORY. */
void watch_memory(const struct hook *hook, const uint64_t *registers);
