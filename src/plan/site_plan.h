/* Decides what an engine does at each site of a file. */
#pragma once

#include "plan/query.h"
#include "plan/target_spans.h"

struct planned_site {
	struct site *site;
	uint32_t span;
	/* Its function's tail calls are not followed. */
	bool is_alone;
	/* Without the span and the step, so that many sites can share one. */
	const struct site_spec *shared;
};

/* All zeros is an empty one. */
typedef struct {
	VEC(struct planned_site) sites;
	VEC(struct site_spec *) specs;
} site_plan;

struct site_spec planned_spec(const struct planned_site *planned);

/* Some of a run's spans. */
struct span_choice {
	const struct span_set *set;
	size_t first;
	/* The name of their engine, or NULL for any. */
	const char *engine;
};

/*
 * Appends the file's sites of those spans, each span's ends before its starts. Warns of arguments
 * that cannot be read, unless `messages` is NULL.
 */
void site_plan_add(site_plan *plan, const struct binary *binary, struct span_choice spans,
		   const struct query *query, struct messages *messages);
/* Appends all of `from`, and leaves it empty. */
void site_plan_move(site_plan *to, site_plan *from);
void site_plan_free(site_plan *plan);

/* Fails if the query asks for an argument that makes no sense for the probes known so far. */
int site_plan_check(const struct target *target, const struct span_set *spans,
		    const struct query *query, struct error *err);
