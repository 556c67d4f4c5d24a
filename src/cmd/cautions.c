#include "cmd/cautions.h"

#include "base/text.h"

static bool has_started(const struct tally *tally)
{
	const uint64_t *counts = tally->counts;

	return tally_count(tally) || counts[COUNT_IN_FLIGHT] || counts[COUNT_ABANDONED] ||
	       counts[COUNT_FILTERED] || counts[COUNT_DROPPED];
}

void caution_about(struct cautions *cautions, const struct snapshot *total, uint64_t early_ends,
		   struct messages *messages)
{
	bool is_started[MAX_SPANS] = {0};

	VEC_FOR (tally, total->tallies)
		is_started[(*tally)->span_index] |= has_started(*tally);
	VEC_FOR (entry, total->tallies) {
		const struct tally *tally = *entry;
		uint64_t ends = tally->counts[COUNT_UNMATCHED];

		if (text_compare_optional(tally->label, LABEL_OTHER) == 0 &&
		    !TAKE_LEAVING(cautions->has_warned_of_labels, true))
			warn_user(messages, "more than %d labels; the rest are counted under %s",
				  MAX_LABELS, LABEL_OTHER);
		if (ends > early_ends && !is_started[tally->span_index] &&
		    !TAKE_LEAVING(cautions->has_warned_of_start[tally->span_index], true))
			warn_user(
				messages,
				"the end of %s has fired %s %s, and its start never, so nothing is timed; the program may skip that start, or have passed it before the attach",
				tally->span, grouped_digits(ends).text,
				ends == 1 ? "time" : "times");
	}
}
