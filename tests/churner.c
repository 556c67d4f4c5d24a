/*
 * Linked into rust_perf, it takes a hundred random spans out of the table of hooks and puts them
 * back, again and again. The span that $STEADY names, with no provider, is left in, so its count
 * must stay exact. With $CHANGES_FILE, each change adds a line there: "removed|added SPANS
 * NANOSECONDS".
 */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "session/overhead.h"

#define PAUSE_NS (5 * NS_PER_MS)

enum { SPANS_IN_A_CHANGE = 100 };

int churn(struct overhead_watch *watch, struct engine *engine,
	  struct error *err) __asm__("__wrap_overhead_look");

static bool is_steady(const struct span *span)
{
	return text_compare_optional(getenv("STEADY"), strchr(span->id, ':') + 1) == 0;
}

/* Those that end in a tail call to it go with it. */
static size_t shed_one(struct span_set *spans, uint32_t index)
{
	span_indexes all = {0};
	bool is_allowed = true;
	size_t count = 0;

	*VEC_ADD(all) = index;
	add_tail_callers(spans, &all);
	VEC_FOR (other, all)
		is_allowed &= !is_steady(&spans->spans.items[*other]);
	VEC_FOR (other, all)
		count += is_allowed && !TAKE_LEAVING(spans->spans.items[*other].is_shed, true);
	VEC_FREE(all);
	return count;
}

int churn(struct overhead_watch *watch, struct engine *engine, struct error *err)
{
	struct span_set *spans = watch->spans;
	size_t added = 0;
	size_t removed = 0;

	if (!spans || spans->spans.count == 0 ||
	    strcmp(engine->kind->facts.name, INPROC_ENGINE) != 0 ||
	    (watch->due_ns != NEVER && monotonic_ns() < watch->due_ns))
		return 0;
	VEC_FOR (span, spans->spans)
		added += TAKE_LEAVING(span->is_shed, false);
	for (int tries = 0; !added && removed < SPANS_IN_A_CHANGE && tries < 2 * SPANS_IN_A_CHANGE;
	     tries++)
		removed += shed_one(spans, (uint32_t)((size_t)random() % spans->spans.count));

	int64_t start_ns = monotonic_ns();
	FILE *changes = getenv("CHANGES_FILE") ? fopen(getenv("CHANGES_FILE"), "ae") : NULL;

	span_set_follow_shedding(spans);
	engine->ops->apply(engine);
	if (changes) {
		fprintf(changes, "%s %zu %lld\n", added ? "added" : "removed", added + removed,
			(long long)(monotonic_ns() - start_ns));
		fclose(changes);
	}
	watch->due_ns = monotonic_ns() + PAUSE_NS;
	return 0;
}
