#include "engine/collector.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

struct collector {
	struct snapshot *snapshot;
	const struct span_set *spans;
	const struct engine_facts *engine;
	const struct label_table *labels;
	/* By series. */
	struct int_map tallies;
};

struct collector *collector_new(struct snapshot *snapshot, const struct span_set *spans,
				const struct engine_facts *engine, const struct label_table *labels)
{
	struct collector *collector = NEW(struct collector);

	collector->snapshot = snapshot;
	collector->spans = spans;
	collector->engine = engine;
	collector->labels = labels;
	return collector;
}

static struct tally *span_tally(struct collector *collector, uint32_t span_index, const char *label)
{
	if (span_index >= collector->spans->spans.count)
		return NULL;

	const struct span *span = &collector->spans->spans.items[span_index];

	if (span->report)
		return NULL;

	struct tally like = {
		.span_index = span_index,
		.span = span->id,
		.engine = collector->engine,
		.is_instant = span->is_instant,
		.is_polled = span->is_polled,
	};

	return snapshot_tally(collector->snapshot, &like, label);
}

uint32_t series_identify(uint32_t series, const struct span_set *spans,
			 const struct label_table *labels, char **text)
{
	if (series < SERIES_LABEL) {
		*text = series < SERIES_OTHER
				? NULL
				: copy_string(series < SERIES_UNREADABLE ? LABEL_OTHER
									 : LABEL_UNREADABLE);
		return series % MAX_SPANS;
	}
	if (!labels)
		return MAX_SPANS;

	struct label label = labels->labels[series - SERIES_LABEL];

	/* The copy must not be read from shared memory a second time. */
	COMPILER_BARRIER();

	const struct name_table *symbols =
		spans->request->wants_places ? &spans->places : &spans->request->functions.symbols;

	if (label.kind == LABEL_SYMBOL)
		*text = copy_string(label.words[0] < symbols->texts.count
					    ? name_text(symbols, (uint32_t)label.words[0])
					    : LABEL_UNREADABLE);
	else
		*text = label_text(&spans->notations, &label);
	return label.span;
}

char *series_title(uint32_t series, const struct span_set *spans, const struct label_table *labels)
{
	char *label CLEANUP(free) = NULL;
	uint32_t index =
		series < MAX_SERIES ? series_identify(series, spans, labels, &label) : MAX_SPANS;

	if (index >= spans->spans.count)
		return NULL;

	const struct span *span = &spans->spans.items[index];
	const char *id = span->id + (span->is_function ? strlen(FUNCTION_PROVIDER ":") : 0);

	return span_title(id, label);
}

static struct tally *series_tally(struct collector *collector, uint32_t series)
{
	if (series >= MAX_SERIES)
		return NULL;

	struct tally *tally = (struct tally *)int_map_get(&collector->tallies, series);

	if (!tally) {
		char *label CLEANUP(free) = NULL;
		uint32_t span =
			series_identify(series, collector->spans, collector->labels, &label);

		tally = span_tally(collector, span, label);
		if (tally)
			*int_map_place(&collector->tallies, series) = (uintptr_t)tally;
	}
	return tally;
}

static bool is_function(const struct collector *collector, const struct tally *tally)
{
	return collector->spans->spans.items[tally->span_index].is_function;
}

void collector_add_octave(struct collector *collector, uint32_t series, uint32_t number,
			  const struct octave *octave)
{
	struct tally *tally = series_tally(collector, series);

	if (!tally || number >= FIRST_POLL_OCTAVE + OCTAVE_COUNT)
		return;
	if (number < FIRST_POLL_OCTAVE)
		histogram_add_octave(&tally->figures.durations, number, octave);
	/* Each call of a polled function is a poll. */
	if (number >= FIRST_POLL_OCTAVE || counts_polls(tally))
		histogram_add_octave(&tally->polls, number % FIRST_POLL_OCTAVE, octave);
}

void collector_add_counters(struct collector *collector, uint32_t series,
			    const struct counters *counters)
{
	if (series < collector->spans->spans.count && counters->of[COUNT_UNMATCHED])
		collector->spans->spans.items[series].is_reported |=
			collector->spans->spans.items[series].report != NO_REPORT;
	for (int kind = 0; kind < COUNTER_KINDS; kind++) {
		struct tally *tally = counters->of[kind] ? series_tally(collector, series) : NULL;

		if (tally && kind == COUNT_CUT_SHORT && tally->is_polled &&
		    !is_function(collector, tally))
			tally->figures.counts[COUNT_CANCELLED] += counters->of[kind];
		else if (tally && kind == COUNT_INSTANTS && is_function(collector, tally))
			tally->figures.counts[COUNT_INLINED] += counters->of[kind];
		else if (tally)
			tally->figures.counts[kind] += counters->of[kind];
	}
}

void collector_add_allocations(struct collector *collector, uint32_t series, uint64_t count,
			       uint64_t bytes)
{
	struct tally *tally = count ? series_tally(collector, series) : NULL;

	if (!tally)
		return;
	tally->figures.counts[COUNT_ALLOCATIONS] += count;
	tally->figures.counts[COUNT_ALLOCATED_BYTES] += bytes;
}

void collector_finish(struct collector *collector)
{
	const struct allocator_findings *allocators =
		collector->spans->request->functions.allocators;
	bool *has_tally CLEANUP(free) = allocate(collector->spans->spans.count, sizeof(bool));

	VEC_FOR (entry, collector->snapshot->tallies) {
		uint64_t *in_flight = &(*entry)->figures.counts[COUNT_IN_FLIGHT];

		/* Shards are read one after another, so an end can be seen before its start. */
		if ((int64_t)*in_flight < 0)
			*in_flight = 0;
		has_tally[(*entry)->span_index] = true;
	}
	for (uint32_t index = 0; index < collector->spans->spans.count; index++)
		if (!has_tally[index] && span_is_listed(collector->spans, index))
			span_tally(collector, index, NULL);
	VEC_FOR (tally, collector->snapshot->tallies) {
		bool *is_known = (*tally)->figures.is_known;

		is_known[COUNT_ALLOCATIONS] = is_known[COUNT_ALLOCATED_BYTES] =
			allocators && !(*tally)->is_instant && !allocators->is_any_hidden;
		(*tally)->lacks_inlined_calls =
			collector->spans->spans.items[(*tally)->span_index].has_uncounted_copies;
		tally_finish(*tally);
	}
	int_map_free(&collector->tallies);
	free(collector);
}
