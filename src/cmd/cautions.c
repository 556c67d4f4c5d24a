#include "cmd/cautions.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define SEE_ALL_SPANS \
	"to time every span, wrap the subscriber: rust_perf_probe::all_spans(subscriber).init()"

static bool has_started(const struct tally *tally)
{
	const uint64_t *counts = tally->figures.counts;

	return tally->figures.count || counts[COUNT_IN_FLIGHT] || counts[COUNT_ABANDONED] ||
	       counts[COUNT_FILTERED] || counts[COUNT_DROPPED];
}

/* Over all labels of a span. */
struct span_sums {
	const char *span;
	bool is_started;
	uint64_t unmatched;
	uint64_t cut_short;
};

static void caution_about_span(const struct span_sums *sums, uint32_t index, uint64_t early_ends,
			       struct messages *messages)
{
	static const char never_started[] =
		"the end of %s has fired %s %s, and its start never, so nothing is timed; the program may skip that start, or have passed it before the attach";

	if (sums->unmatched && sums->is_started) {
		char *text CLEANUP(free) = format_string(
			"the start of %s did fire after all, and %s of its ends had none",
			sums->span, grouped_digits(sums->unmatched).text);

		correct_warning(messages, index, never_started, text);
	} else if (sums->unmatched > early_ends) {
		warn_with_figures(messages, index, never_started, sums->span,
				  grouped_digits(sums->unmatched).text,
				  sums->unmatched == 1 ? "time" : "times");
	}
	if (sums->cut_short)
		warn_with_figures(
			messages, index,
			"%s call%s of %s left by a tail call whose end was not seen (from a caller that had no hook yet, or in a chain of more than 16), and went untimed; time the caller",
			grouped_digits(sums->cut_short).text, sums->cut_short == 1 ? "" : "s",
			sums->span);
}

void caution_about(struct cautions *cautions, const struct snapshot *total, uint64_t early_ends,
		   struct messages *messages)
{
	size_t span_count = snapshot_span_count(total);
	struct span_sums *spans CLEANUP(free) = allocate(span_count + 1, sizeof(*spans));

	VEC_FOR (entry, total->tallies) {
		const struct tally *tally = *entry;
		struct span_sums *sums = &spans[tally->span_index];

		sums->span = tally->span;
		sums->is_started |= has_started(tally);
		sums->unmatched += tally->figures.counts[COUNT_UNMATCHED];
		sums->cut_short += tally->figures.counts[COUNT_CUT_SHORT];
		if (text_compare_optional(tally->label, LABEL_OTHER) == 0 &&
		    !TAKE_LEAVING(cautions->has_warned_of_labels, true))
			warn_user(messages, "more than %d labels; the rest are counted under %s",
				  MAX_LABELS, LABEL_OTHER);
	}
	for (uint32_t index = 0; index < span_count; index++)
		caution_about_span(&spans[index], index, early_ends, messages);
}

struct name_in_log {
	/* It is in a file whose layer sees only what the program's log enables. */
	bool may_be_left_out;
	/* A filter can tell some of its spans from the others. */
	bool is_divisible;
	enum level highest_level;
};

static struct name_in_log look_up_name(const struct span_set *spans, const struct span *span)
{
	const char *name = strchr(span->id, ':') + 1;
	const tracing_spans *known = &spans->tracing_catalogue;
	size_t at = VEC_LOWER_BOUND(entry, *known, strcmp(entry->name, name) < 0);
	struct name_in_log found = {0};

	for (; at < known->count && strcmp(known->items[at].name, name) == 0; at++) {
		found.highest_level = MAX(found.highest_level, known->items[at].highest_level);
		if (!known->items[at].may_be_left_out)
			continue;
		found.is_divisible |= found.may_be_left_out || known->items[at].has_several_levels;
		found.may_be_left_out = true;
	}
	return found;
}

/* Returns whether it is a gap. */
static bool report_if_left_out(const struct span_set *spans, const struct span *span,
			       bool is_started, struct messages *messages)
{
	struct name_in_log name = look_up_name(spans, span);
	struct gap_place place = {.span = span->id};

	if (!name.may_be_left_out || span->is_shed || (is_started && !name.is_divisible))
		return false;
	if (is_started)
		report_gap(
			messages, place,
			"%s is made at several levels or in several modules, and is timed only where the log enables it; " SEE_ALL_SPANS,
			span->id);
	else
		report_gap(
			messages, place,
			"%s was never seen: it did not run, or a global filter or the log's own leaves it out; " SEE_ALL_SPANS,
			span->id);
	return true;
}

static void report_levels_compiled_out(const struct span_set *spans, struct messages *messages)
{
	VEC_FOR (span, spans->spans)
		if (span->is_named && !span->is_shed &&
		    !span_set_has_level(spans, look_up_name(spans, span).highest_level))
			report_gap(
				messages, (struct gap_place){.span = span->id},
				"%s is at a level at which nothing was seen: it did not run, or a max_level feature of the crate tracing leaves it out of this build",
				span->id);
}

void caution_about_filter(const struct span_set *spans, struct messages *messages)
{
	if (span_set_has_report(spans, REPORT_FILTER_VARIES))
		report_gap(
			messages, (struct gap_place){0},
			"the log's filter was reloaded, or enables a span only at times, so the counts of tracing spans may be short; " SEE_ALL_SPANS);
}

void caution_about_layer(const struct span_set *spans, const struct snapshot *total,
			 struct messages *messages)
{
	bool *is_started CLEANUP(free) = allocate(spans->spans.count + 1, sizeof(bool));
	bool is_explained = false;

	caution_about_filter(spans, messages);
	if (!spans->layer_span)
		return;
	if (span_set_has_report(spans, REPORT_SEES_ALL)) {
		report_levels_compiled_out(spans, messages);
		return;
	}
	VEC_FOR (tally, total->tallies)
		is_started[(*tally)->span_index] |= has_started(*tally);
	for (size_t index = 0; index < spans->spans.count; index++) {
		const struct span *span = &spans->spans.items[index];

		is_explained |= is_started[index] &&
				span_with_probes(spans, index) + 1 == spans->layer_span;
		if (span->is_named)
			is_explained |=
				report_if_left_out(spans, span, is_started[index], messages);
	}
	if (!is_explained)
		warn_user(
			messages, "none of those tracing spans was created; if some ran, %s",
			spans->has_layer_with_thread
				? "the layer is not installed, or a global filter hides them: give that to the layer that logs, with .with_filter(...)"
				: "the subscriber that has the probes is not installed");
}
