/*
 * Arguments and return values are stored with no length. uftrace works it out again from the
 * patterns of -A and -R, its own table of libc, and DWARF. We want only the calls, so we look for
 * the next record instead: a later time, the magic bits, and an address in a loaded file.
 */
#include "trace/uftrace_records.h"

#include <sys/param.h>

#include "base/clock.h"

/* No count of lost records, and no event's number, is larger. Pointers are. */
enum { SMALL_NUMBER = 1 << 24 };

static bool can_follow(const struct uftrace_index *index, uint32_t pid, uint64_t after_ns,
		       const uint64_t *words)
{
	struct uftrace_record next = uftrace_record_at(words);

	if (next.magic != UFTRACE_RECORD_MAGIC)
		return false;
	if (next.kind == UFTRACE_LOST)
		return next.time == 0 && next.depth == 0 && !next.has_payload && next.address > 0 &&
		       next.address < SMALL_NUMBER;
	if (next.time - after_ns > (uint64_t)(365 * NS_PER_DAY))
		return false;
	if (next.kind == UFTRACE_EVENT)
		return next.depth == 0 && next.address >= UFTRACE_FIRST_EVENT &&
		       next.address < SMALL_NUMBER;
	return uftrace_is_mapped(index, pid, next.time, next.address);
}

static size_t words_with_arguments(const struct uftrace_index *index, uint32_t pid,
				   const uint64_t *words, size_t count)
{
	size_t end = MIN(count, UFTRACE_LONGEST_WORDS);

	for (size_t at = UFTRACE_RECORD_WORDS; at + UFTRACE_RECORD_WORDS <= end; at++) {
		if (!can_follow(index, pid, *words, words + at))
			continue;

		/* A pointer, and the next record's time, can pass for a record that is far later.
		 */
		bool is_one_early = at + 1 + UFTRACE_RECORD_WORDS <= end &&
				    words[at + 1] < words[at] &&
				    can_follow(index, pid, *words, words + at + 1);

		return at + is_one_early;
	}
	return count < UFTRACE_LONGEST_WORDS ? count : 0;
}

size_t uftrace_record_words(const struct uftrace_index *index, uint32_t pid, const uint64_t *words,
			    size_t count)
{
	struct uftrace_record record = uftrace_record_at(words);

	if (record.magic != UFTRACE_RECORD_MAGIC)
		return 0;
	if (!record.has_payload)
		return UFTRACE_RECORD_WORDS;
	if (record.kind != UFTRACE_EVENT)
		return words_with_arguments(index, pid, words, count);
	/* An event has a 16-bit length and its data, padded to whole words. */
	return count == UFTRACE_RECORD_WORDS
		       ? 0
		       : UFTRACE_RECORD_WORDS +
				 howmany(sizeof(uint16_t) + (uint16_t)words[UFTRACE_RECORD_WORDS],
					 sizeof(uint64_t));
}
