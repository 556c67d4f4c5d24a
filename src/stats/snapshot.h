/* What was counted for each span and label, over one interval or a whole run. */
#pragma once

#include "stats/figures.h"
#include "values/notation.h"

/* What a reader of the counts needs to know of the engine that made them. */
struct engine_facts {
	const char *name;
	/* The order of what an empty span reads, and of what it costs. */
	uint64_t usual_floor_ns;
	uint64_t usual_pair_ns;
};

struct tally {
	/* The span's place in the run's order, and its provider:name, which is borrowed. */
	uint32_t span_index;
	const char *span;
	const struct engine_facts *engine;
	bool is_instant;
	/* Its function has inlined copies whose calls are not counted. */
	bool lacks_inlined_calls;
	/* Valid UTF-8, or NULL. */
	char *label;
	struct figures figures;
	/* A future's. The longest poll of an interval can only be told from their buckets. */
	bool is_polled;
	struct histogram polls;
};

/* All zeros is an empty one. */
struct snapshot {
	int64_t end_wall_ns;
	int64_t length_ns;
	/* Sorted by span, then by label. Each tally keeps its address. */
	VEC(struct tally *) tallies;
	/* Of an engine's total: the kernel's traps in functions that timed ones end by jumping to.
	 */
	uint64_t tail_callee_traps;
};

/* Finds or adds the tally with the span of `like` and this label. */
struct tally *snapshot_tally(struct snapshot *snapshot, const struct tally *like,
			     const char *label);
const struct tally *snapshot_find(const struct snapshot *snapshot, uint32_t span_index,
				  const char *label);
/* One more than its highest span_index. */
size_t snapshot_span_count(const struct snapshot *snapshot);
/* What `now` has gained since `before`, where both count from the start of the run. */
struct snapshot snapshot_since(const struct snapshot *now, const struct snapshot *before);
/*
 * A copy with only the `limit` busiest labels of each span, and the rest added up under (other).
 * Without labels, a copy with only the `limit` busiest spans. The labels of an `earlier` result,
 * which may be NULL, keep their places, so that no count falls.
 */
struct snapshot snapshot_top(const struct snapshot *snapshot, size_t limit, bool is_labelled,
			     const struct snapshot *earlier);
void snapshot_free(struct snapshot *snapshot);

/* Call it once all is counted. Sets the figures that follow from the others. */
void tally_finish(struct tally *tally);
double tally_rate(const struct tally *tally, const struct snapshot *snapshot);
bool tally_is_idle(const struct tally *tally);
void tally_merge(struct tally *tally, const struct tally *other);
/* Whether it is of an `async fn` as a function, whose calls are its polls. */
bool counts_polls(const struct tally *tally);
/* "~" if some of its calls were counted in inlined copies, and else "". */
const char *inlining_mark(const struct tally *tally);
/* Frees what it holds. */
void tally_free(struct tally *tally);
/* No label, then labels with their numbers in order, then (other). */
int compare_labels(const char *a, const char *b);

/* A new string: the span, and its label in brackets if it has one. */
char *span_title(const char *span, const char *label);
