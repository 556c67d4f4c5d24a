/* Where each record of a uftrace thread's file ends. */
#pragma once

#include <string.h>

#include "trace/uftrace_format.h"
#include "trace/uftrace_index.h"

enum {
	UFTRACE_RECORD_WORDS = sizeof(struct uftrace_record) / sizeof(uint64_t),
	/* A record, its arguments, and enough of what follows to find their end. */
	UFTRACE_LONGEST_WORDS =
		3 * UFTRACE_RECORD_WORDS + UFTRACE_MOST_ARGUMENT_BYTES / sizeof(uint64_t),
};

static inline struct uftrace_record uftrace_record_at(const uint64_t *words)
{
	struct uftrace_record record;

	memcpy(&record, words, sizeof(record));
	return record;
}

/*
 * The length of the record at `words`, with its payload; 0 if it is damaged. `count` is at least
 * UFTRACE_LONGEST_WORDS, or all that is left of the file.
 */
size_t uftrace_record_words(const struct uftrace_index *index, uint32_t pid, const uint64_t *words,
			    size_t count);
