/* The table in which a SORT_NAMED start finds its span. Only rust_perf writes it. */
#pragma once

#include "core/site.h"

enum { MAX_NAMED_SPANS = 4096, NAME_SLOTS = 2 * MAX_NAMED_SPANS, NAME_PROBES = 32, SPAN_BITS = 19 };

struct span_names {
	/* That of the names which are not here, plus one; 0 if they are not wanted. */
	uint64_t other_span;
	/* The top of a name's hash, and below it the span plus one. */
	uint64_t slots[NAME_SLOTS];
};

/* The slot that has the name, or else a free one for it. NAME_SLOTS if there is neither. */
SHARED uint64_t slot_of_name(const struct span_names *names, uint64_t hash)
{
	for (uint64_t probe = 0; probe < NAME_PROBES; probe++) {
		uint64_t slot = hash + probe;

		OPAQUE(slot);
		slot %= NAME_SLOTS;

		uint64_t entry = LOAD_ONCE(names->slots[slot]);

		if (LIKELY(entry >> SPAN_BITS == hash >> SPAN_BITS) || !entry)
			return slot;
	}
	return NAME_SLOTS;
}

/* NO_SPAN or more for a name that is not timed. */
SHARED uint32_t span_of_name(const struct span_names *names, uint64_t hash)
{
	uint64_t slot = slot_of_name(names, hash);

	OPAQUE(slot);

	uint64_t entry = slot < NAME_SLOTS ? LOAD_ONCE(names->slots[slot]) : 0;

	return (uint32_t)((entry ?: LOAD_ONCE(names->other_span)) % (1U << SPAN_BITS)) - 1;
}
