/*
 * What rust_perf and the agents know together about which of a target's pages may be read without
 * the kernel. agent/runtime/known_pages.h has the whole scheme.
 */
#pragma once

#include <sys/syscall.h>

#include "core/portable.h"

/* It is the same on all machines, and the headers of Debian 11 lack it. */
#ifndef SYS_process_madvise
#define SYS_process_madvise 440
#endif

enum { GLIBC_RSEQ_SIGNATURE = 0x53053053 };
enum { DISTRUST_SHIFT = 16, DISTRUST_BITS = 1 << 17 };

struct page_trust {
	/* Some hook follows pointers. */
	uint32_t is_wanted;
	/* The C library's calls that take memory away have hooks. */
	uint32_t is_allowed;
	/* Some call that may do so has none. This is never cleared. */
	uint32_t is_forbidden;
	/* Even the kernel would wait for a missing page, which the program is to supply. */
	uint32_t has_userfaults;
	/*
	 * A bit for each 64 KB, modulo their number, in which a page may go with no call of its
	 * process: that of a file does when anyone shortens the file.
	 */
	uint64_t distrusted[DISTRUST_BITS / 64];
};

/* The `guard` of a hook with ACTION_WATCH_MEMORY. The first is for a call of any number. */
enum memory_watch { WATCH_ANY_CALL, WATCH_BEFORE, WATCH_BEHIND, WATCH_BEHIND_MMAP };

SHARED bool may_take_memory_away(int number)
{
	return number == SYS_munmap || number == SYS_mmap || number == SYS_mremap ||
	       number == SYS_mprotect || number == SYS_madvise || number == SYS_brk ||
	       number == SYS_shmat || number == SYS_shmdt || number == SYS_pkey_mprotect ||
	       number == SYS_remap_file_pages || number == SYS_process_madvise ||
	       number == SYS_io_destroy || number == SYS_userfaultfd;
}

SHARED void distrust_pages(struct page_trust *trust, uint64_t start, uint64_t end)
{
	uint64_t first = start >> DISTRUST_SHIFT;

	for (uint64_t at = first; at <= (end - 1) >> DISTRUST_SHIFT && at - first < DISTRUST_BITS;
	     at = (at | 63) + 1) {
		uint64_t left = ((end - 1) >> DISTRUST_SHIFT) - at;
		uint64_t bits = (left < 63 ? (2ULL << left) - 1 : UINT64_MAX) << at % 64;
		uint64_t *word = &trust->distrusted[at % DISTRUST_BITS / 64];

		if (~LOAD_ONCE(*word) & bits)
			__sync_fetch_and_or(word, bits);
	}
}

SHARED bool is_distrusted(const struct page_trust *trust, uint64_t address)
{
	uint64_t at = (address >> DISTRUST_SHIFT) % DISTRUST_BITS;

	return LOAD_ONCE(trust->distrusted[at / 64]) >> at % 64 & 1;
}
