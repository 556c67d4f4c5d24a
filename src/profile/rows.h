/* A profile as a sorted table, cut in one of several ways. */
#pragma once

#include "profile/profile.h"
#include "trace/call_tree.h"

#define GROUPING_NAMES "function|file|crate"
enum grouping {
	GROUP_BY_FUNCTION,
	/* A row for each file that a function has code from, as callgrind_annotate has it. */
	GROUP_BY_FILE,
	GROUP_BY_CRATE,
};

struct profile_row {
	/* Borrowed from the profile. `file` is NULL for a crate. */
	const char *name;
	const char *file;
	uint32_t line;
	uint32_t function;
	/* For a caller or a callee. */
	uint64_t calls;
	uint64_t costs[MAX_EVENTS];
};

typedef VEC(struct profile_row) profile_rows;

/* Leaves out rows with no cost. Inclusive costs go only with GROUP_BY_FUNCTION. */
void profile_rows_group(profile_rows *rows, struct profile *profile, enum grouping grouping,
			bool is_inclusive);
/* The functions that call one, or that it calls, with the inclusive costs of those calls. */
void profile_rows_of_calls(profile_rows *rows, const struct profile *profile, uint32_t function,
			   bool wants_callers);
void profile_rows_sort(profile_rows *rows, size_t event);
void profile_rows_free(profile_rows *rows);

/* Stacks are estimated: each function's cost is shared among its callers as their calls' costs are.
 */
void call_tree_of_profile(struct call_tree *tree, const struct profile *profile);
