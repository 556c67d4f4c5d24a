/* Finds where an inlined copy of a function is entered and left, if that can be told for sure. */
#pragma once

#include "code/flow_graph.h"
#include "elf/debug_info.h"

/* Whether a hook runs before its instruction, or only if that jumps, or only if it does not. */
enum hook_edge { EDGE_BEFORE, EDGE_TAKEN, EDGE_PASSED };

struct copy_point {
	uint32_t node;
	enum hook_edge edge;
	bool is_entry;
	/* Of an entry: the copy's own code leads there too, which is then no new call. */
	bool may_continue;
	/* Of an end: the function around it ends there too, and the graph has that exit. */
	bool leaves_function;
};

struct copy_outline {
	VEC(struct copy_point) points;
	/* What runs between an entry and an end. */
	node_list extent;
	bool has_call_or_loop;
};

struct copy_source {
	/* Those of its instructions, as the debug information gives them. */
	const entry_ranges *ranges;
	/* Where gcc says that it begins, or 0. */
	uint64_t entry;
	/* It is the body of an `async fn`, which has an entry for each place at which it resumes.
	 */
	bool is_polled;
};

/* Returns why a count of its calls would be doubtful, or NULL. The outline must be all zeros. */
const char *outline_copy(const struct flow_graph *graph, struct copy_source source,
			 struct copy_outline *outline);
void copy_outline_free(struct copy_outline *outline);
