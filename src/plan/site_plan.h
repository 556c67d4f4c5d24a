/* Decides what an engine does at each site of a file. */
#pragma once

#include "plan/query.h"
#include "plan/target_spans.h"

struct planned_site {
	const struct site *site;
	struct site_spec spec;
};

typedef VEC(struct planned_site) site_plan;

/*
 * Appends the file's sites of the spans from `first_span` on, each span's ends before its starts.
 * Warns of arguments that cannot be read, unless `messages` is NULL.
 */
void site_plan_add(site_plan *plan, const struct binary *binary, const struct span_set *spans,
		   size_t first_span, const struct query *query, struct messages *messages);
void site_plan_free(site_plan *plan);

/* Fails if the query asks for an argument that makes no sense for the probes known so far. */
int site_plan_check(const struct target *target, const struct span_set *spans,
		    const struct query *query, struct error *err);
