/*
 * Keeps the arguments of open spans, for those that are written only at their end: detached ones,
 * and those of tasks. Threads are read one after another, so an end may come before its start.
 */
#pragma once

#include "trace/nester.h"
#include "trace/tasks.h"

/* All zeros is an empty one. */
struct span_arguments {
	/* By identity, as a tree of tsearch. */
	void *index;
	size_t count;
	/* The detached events whose starts have not been read. Oldest first. */
	VEC(struct awaited_start) awaited;
};

/* Copies them. They may be NULL. */
void span_arguments_keep(struct span_arguments *kept, struct span_identity span,
			 const struct call_values *arguments);
/* NULL if they are not known. */
struct call_values *span_arguments_take(struct span_arguments *kept, struct span_identity span);

/* Completes the nester's latest event, a detached one: at once, or within two rounds. */
void span_arguments_supply(struct span_arguments *kept, struct span_identity span,
			   struct nester *nester);
/* Call it each time that all threads have been read. */
void span_arguments_end_round(struct span_arguments *kept);
/* For a nester that is about to end. */
void span_arguments_release(struct span_arguments *kept, const struct nester *nester);
void span_arguments_free(struct span_arguments *kept);
