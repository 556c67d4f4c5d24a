/* Warnings about counts that are exact, but do not mean what a reader would think. */
#pragma once

#include "base/messages.h"
#include "plan/span_set.h"
#include "stats/snapshot.h"

/* What was said so far. All zeros is a new one. */
struct cautions {
	bool has_warned_of_labels;
};

/* A span's first ends may belong to calls that began before the attach: `early_ends` are no news.
 */
void caution_about(struct cautions *cautions, const struct snapshot *total, uint64_t early_ends,
		   struct messages *messages);
/* Reports a gap if the `tracing` layer has said that it sees some span only at times. */
void caution_about_filter(const struct span_set *spans, struct messages *messages);
/* At the end of a run. It reports the `tracing` spans that the log may have left out as gaps. */
void caution_about_layer(const struct span_set *spans, const struct snapshot *total,
			 struct messages *messages);
