/*
 * The figures of one series, live or saved, and the one table of their fields. JSON, CSV, the
 * metrics, the readers of saved output and `cmp` all follow that table, so a new figure needs only
 * a counter here, a last row there, and the code that counts it.
 */
#pragma once

#include "core/site.h"
#include "stats/statistic.h"

/* They continue the engines' `enum counter`. The metrics are served in this order. */
enum {
	COUNT_ALLOCATIONS = COUNTER_KINDS,
	COUNT_ALLOCATED_BYTES,
	COUNT_POLLS,
	COUNT_CANCELLED,
	COUNT_BUSY_NS,
	COUNT_MAX_POLL_NS,
	COUNT_INLINED,
	ALL_COUNTERS,
};

/* All zeros is no calls, and nothing known. */
struct figures {
	/* Timed calls or instant events. A saved file may lack their buckets. */
	uint64_t count;
	struct histogram durations;
	uint64_t counts[ALL_COUNTERS];
	bool is_known[ALL_COUNTERS];
};

enum field_kind {
	FIELD_COUNTER,
	FIELD_COUNT,
	FIELD_RATE,
	FIELD_SUM,
	FIELD_STATISTIC,
	FIELD_BUCKETS,
	/* Only one form has it, and computes it. The row gives its place. */
	FIELD_OF_ONE_FORM,
};

enum counter_rule { ADDS_UP, IS_CURRENT_LEVEL, IS_HIGHEST };
enum metric_scope { OF_TIMED_SPANS, OF_INSTANTS, OF_ALL_SPANS, OF_FUTURES };

struct field {
	/* The key in JSON and the column in CSV. NULL for one that is only a metric. */
	const char *name;
	enum field_kind kind;
	enum statistic statistic;

	/* The rest is for a counter. */
	int counter;
	enum counter_rule rule;
	/* A live run may not know it. It is then null. */
	bool is_optional;
	/* Its words in the text's `also:` line, if it has a place there. */
	const char *phrase;
	/* The name of its mean for a call, if `cmp` compares that. */
	const char *per_call;
	/* NULL if Prometheus does not get it. */
	const char *metric;
	const char *help;
	enum metric_scope scope;
};

/* In the order of JSON and CSV. */
extern const struct field fields[];
extern const size_t field_count;

#define FIELDS_FOR(field) \
	for (const struct field *field = fields; field < fields + field_count; field++)
#define COUNTER_FIELDS_FOR(field) \
	FIELDS_FOR (field)        \
		if (field->kind == FIELD_COUNTER)

void figures_set(struct figures *figures, int counter, uint64_t value);
/* A counter is known in the sum if it is known in either. */
void figures_add(struct figures *sum, const struct figures *more);
/* What `now` has gained since `before`. A counter that does not add up is that of `now`. */
struct figures figures_since(const struct figures *now, const struct figures *before);
void figures_free(struct figures *figures);
