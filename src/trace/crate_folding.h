/* --crates: takes out the calls of all other code, whose time is then their caller's own. */
#pragma once

#include "base/error.h"
#include "base/name_table.h"
#include "trace/event.h"

/* Set the first, and the rest to zero. */
struct crate_folding {
	/* Borrowed. */
	string_list crates;
	/* By name. */
	VEC(bool) is_kept;
};

/* For each open call of a thread, whether it was taken out. */
typedef VEC(bool) folded_calls;

/* Fails on a crate that no name belongs to. */
int crate_folding_check(const struct crate_folding *folding, const struct name_table *names,
			const char *place, struct error *err);
/* A thread's first frame stays, and so do spans and the marks in brackets. */
void crate_folding_run(struct crate_folding *folding, const struct name_table *names,
		       folded_calls *open, event_list *events);
