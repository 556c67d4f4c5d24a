#include "stats/figures.h"

#include <sys/param.h>

/* Users' scripts rely on these names and this order: rename and remove none, and add at the end. */
const struct field fields[] = {
	{"count", .kind = FIELD_COUNT},
	{"rate", .kind = FIELD_RATE},
	{"sum_ns", .kind = FIELD_SUM},
	{"min_ns", .kind = FIELD_STATISTIC, .statistic = STAT_MIN},
	{"max_ns", .kind = FIELD_STATISTIC, .statistic = STAT_MAX},
	{"p50_ns", .kind = FIELD_STATISTIC, .statistic = STAT_P50},
	{"p90_ns", .kind = FIELD_STATISTIC, .statistic = STAT_P90},
	{"p99_ns", .kind = FIELD_STATISTIC, .statistic = STAT_P99},
	{"p999_ns", .kind = FIELD_STATISTIC, .statistic = STAT_P999},
	{"in_flight", .counter = COUNT_IN_FLIGHT, .rule = IS_CURRENT_LEVEL, .phrase = "in flight",
	 .metric = "rust_perf_span_in_flight", .help = "Spans that have started and not ended."},
	{"unmatched", .counter = COUNT_UNMATCHED, .phrase = "unmatched (end with no start)",
	 .metric = "rust_perf_span_unmatched_total", .help = "Ends that had no start."},
	{"abandoned", .counter = COUNT_ABANDONED, .phrase = "abandoned (no end can come)",
	 .metric = "rust_perf_span_abandoned_total",
	 .help = "Starts whose end can no longer come."},
	{"filtered", .counter = COUNT_FILTERED, .phrase = "filtered (by --where)",
	 .metric = "rust_perf_span_filtered_total", .help = "Calls that --where turned away.",
	 .scope = OF_ALL_SPANS},
	{"dropped", .counter = COUNT_DROPPED, .phrase = "dropped (lost to a limit)",
	 .metric = "rust_perf_span_dropped_total", .help = "Calls that were lost to a limit."},
	{"unreadable", .counter = COUNT_UNREADABLE, .phrase = "with an unreadable argument"},
	{NULL, .counter = COUNT_INSTANTS, .metric = "rust_perf_span_events_total",
	 .help = "Hits of a probe that has no pair.", .scope = OF_INSTANTS},
	{"buckets", .kind = FIELD_BUCKETS},
	{"interval", .kind = FIELD_OF_ONE_FORM},
	{"cut_short", .counter = COUNT_CUT_SHORT, .phrase = "cut short (end not seen)",
	 .metric = "rust_perf_span_cut_short_total",
	 .help = "Calls whose end was not seen, and that are in no histogram."},
	{"share", .kind = FIELD_OF_ONE_FORM},
	{"allocations", .counter = COUNT_ALLOCATIONS, .is_optional = true,
	 .per_call = "allocations/call", .metric = "rust_perf_span_allocations_total",
	 .help = "Allocations inside the spans that have ended."},
	{"allocated_bytes", .counter = COUNT_ALLOCATED_BYTES, .is_optional = true,
	 .per_call = "bytes/call", .metric = "rust_perf_span_allocated_bytes_total",
	 .help = "The bytes that those allocations asked for."},
	{"busy_ns", .counter = COUNT_BUSY_NS, .is_optional = true,
	 .metric = "rust_perf_span_busy_seconds_total", .help = "The time inside those polls.",
	 .scope = OF_FUTURES},
	{"polls", .counter = COUNT_POLLS, .is_optional = true,
	 .metric = "rust_perf_span_polls_total", .help = "Polls of the futures.",
	 .scope = OF_FUTURES},
	{"max_poll_ns", .counter = COUNT_MAX_POLL_NS, .rule = IS_HIGHEST, .is_optional = true,
	 .metric = "rust_perf_span_max_poll_seconds", .help = "The longest poll so far.",
	 .scope = OF_FUTURES},
	{"cancelled", .counter = COUNT_CANCELLED, .is_optional = true,
	 .metric = "rust_perf_span_cancelled_total",
	 .help = "Futures that were dropped unfinished.", .scope = OF_FUTURES},
	{"rows_in_run", .kind = FIELD_OF_ONE_FORM},
	{"inlined_calls", .counter = COUNT_INLINED, .is_optional = true},
};
const size_t field_count = COUNT_OF(fields);

void figures_set(struct figures *figures, int counter, uint64_t value)
{
	figures->counts[counter] = value;
	figures->is_known[counter] = true;
}

void figures_add(struct figures *sum, const struct figures *more)
{
	sum->count += more->count;
	histogram_merge(&sum->durations, &more->durations);
	COUNTER_FIELDS_FOR (field) {
		uint64_t *value = &sum->counts[field->counter];
		uint64_t added = more->counts[field->counter];

		*value = field->rule == IS_HIGHEST ? MAX(*value, added) : *value + added;
		sum->is_known[field->counter] |= more->is_known[field->counter];
	}
}

struct figures figures_since(const struct figures *now, const struct figures *before)
{
	struct figures gained = *now;

	gained.count -= MIN(before->count, now->count);
	gained.durations = histogram_since(&now->durations, &before->durations);
	COUNTER_FIELDS_FOR (field) {
		uint64_t *value = &gained.counts[field->counter];

		if (field->rule == ADDS_UP)
			*value -= MIN(before->counts[field->counter], *value);
	}
	return gained;
}

void figures_free(struct figures *figures)
{
	histogram_free(&figures->durations);
}
