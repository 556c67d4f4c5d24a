#include "cmd/cautions.h"

#include "base/text.h"

static bool has_started(const struct tally *tally)
{
	const uint64_t *counts = tally->counts;

	return tally_count(tally) || counts[COUNT_IN_FLIGHT] || counts[COUNT_ABANDONED] ||
	       counts[COUNT_FILTERED] || counts[COUNT_DROPPED];
}

/* True the first time for each span. */
static bool take_turn(uint8_t *was_warned, const struct tally *tally)
{
	uint8_t *byte = &was_warned[tally->span_index / 8];
	uint8_t bit = (uint8_t)(1 << tally->span_index % 8);

	return !(TAKE_LEAVING(*byte, *byte | bit) & bit);
}

void caution_about(struct cautions *cautions, const struct snapshot *total, uint64_t early_ends,
		   struct messages *messages)
{
	bool *is_started CLEANUP(free) = allocate(snapshot_span_count(total) + 1, sizeof(bool));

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
		    take_turn(cautions->has_warned_of_start, tally))
			warn_user(
				messages,
				"the end of %s has fired %s %s, and its start never, so nothing is timed; the program may skip that start, or have passed it before the attach",
				tally->span, grouped_digits(ends).text,
				ends == 1 ? "time" : "times");
		if (tally->counts[COUNT_CUT_SHORT] &&
		    take_turn(cautions->has_warned_of_tail_calls, tally))
			warn_user(
				messages,
				"%s call%s of %s ended in a tail call that cannot be followed (through a pointer, to a library, or in a chain of more than 16), so the time after it is left out; time the callee or the caller",
				grouped_digits(tally->counts[COUNT_CUT_SHORT]).text,
				tally->counts[COUNT_CUT_SHORT] == 1 ? "" : "s", tally->span);
	}
}

void caution_about_layer(const struct span_set *spans, const struct snapshot *total,
			 struct messages *messages)
{
	VEC_FOR (tally, total->tallies)
		if (span_with_probes(spans, (*tally)->span_index) + 1 == spans->layer_span &&
		    has_started(*tally))
			return;
	if (spans->layer_span)
		warn_user(
			messages,
			"none of those tracing spans was created; if some ran, the layer is not installed, or a global filter hides them: give that to the layer that logs, with .with_filter(...)");
}
