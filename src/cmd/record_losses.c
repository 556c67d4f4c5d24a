#include "cmd/record_losses.h"

#include <inttypes.h>
#include <sys/param.h>

#include "core/agent_rings.h"

static void warn_of_lost_events(const struct recorder *recorder, struct messages *messages)
{
	const uint64_t *lost = recorder->lost_events;

	if (lost[LOSS_TO_SPEED])
		warn_user(messages,
			  "%" PRIu64
			  " events were lost, because they came faster than they could be written",
			  lost[LOSS_TO_SPEED]);
	if (lost[LOSS_TO_THREADS])
		warn_user(
			messages,
			"%" PRIu64
			" events were lost to the limit of %d threads that are recorded at once, or to a lack of memory for their events; --engine kernel records the spans of more",
			lost[LOSS_TO_THREADS], MAX_RINGS);
}

uint64_t warn_of_losses(const struct recorder *recorder, const struct snapshot *total,
			struct messages *messages)
{
	uint64_t started = 0;
	uint64_t dropped = 0;
	uint64_t of_futures = 0;

	VEC_FOR (entry, total->tallies) {
		const uint64_t *counts = (*entry)->figures.counts;

		/* Those of a future are polls too. */
		*((*entry)->is_polled ? &of_futures : &dropped) += counts[COUNT_DROPPED];
		started += (*entry)->figures.durations.count + counts[COUNT_IN_FLIGHT] +
			   counts[COUNT_ABANDONED] + counts[COUNT_CUT_SHORT];
	}
	started += dropped;
	/* A start whose event was lost has been counted as that. */
	if (recorder_lost_events(recorder))
		started = recorder->spans_started;

	uint64_t lost = started - MIN(started, recorder->spans_shown);
	char *shown_limit CLEANUP(free) = format_string(
		", and a recording shows at most %d open spans on a thread", MAX_OPEN_SPANS);

	warn_of_lost_events(recorder, messages);
	if (recorder->calls_cut_short)
		warn_user(
			messages,
			"%" PRIu64
			" call%s left by a jump to code that is not recorded, and came back unseen, so the time after that jump is left out",
			recorder->calls_cut_short, recorder->calls_cut_short == 1 ? "" : "s");
	if (of_futures)
		warn_user(
			messages,
			"%" PRIu64
			" polls or futures were dropped, so some spans have the wrong parent: polls nest at most %d deep, and %d futures can be open",
			of_futures, MAX_OPEN_POLLS, KEY_HASHED_BUCKETS * KEY_WAYS);
	if (lost && dropped)
		warn_user(
			messages,
			"%" PRIu64
			" spans were lost to a limit: one span is timed at most %d deep on a thread, or with %d keys open%s",
			lost, MAX_DEPTH, KEY_BUCKETS * KEY_WAYS,
			recorder->had_too_many_open ? shown_limit : "");
	else if (lost)
		warn_user(messages, "%" PRIu64 " spans were lost: they never ended%s", lost,
			  recorder->had_too_many_open
				  ? shown_limit
				  : ", though the calls or threads around them did");
	return lost;
}
