/* Which span a system call has, by its number. */
#pragma once

#include "core/portable.h"

enum { MAX_SYSTEM_CALLS = 512 };

struct system_call_table {
	struct system_call_entry {
		/* Plus one, or 0 if it is not timed. */
		uint32_t span;
		/* The id of the hooks that time it: see plan/system_call_spans.c. */
		uint32_t class;
	} entries[MAX_SYSTEM_CALLS];
};
