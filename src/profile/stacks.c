/* Estimates a call tree from callgrind's edges. rows.h declares it. */
#include <sys/param.h>

#include "profile/rows.h"

/* Paths multiply, so those with a smaller share stay with their caller. */
#define SMALLEST_SHARE 1e-5

struct vertex {
	VEC(uint32_t) edges;
	double self;
	double called;
	double calling;
	bool is_on_path;
};

struct estimate {
	struct call_tree *tree;
	const struct profile *profile;
	struct vertex *vertices;
	double smallest;
};

static uint32_t callee_of(const struct estimate *estimate, uint32_t edge)
{
	return (uint32_t)estimate->profile->calls.keys.items[edge];
}

/* 0 for a call back into the path, whose cost its first caller has. */
static double cost_of(const struct estimate *estimate, uint32_t edge)
{
	uint32_t callee = callee_of(estimate, edge);

	if (estimate->vertices[callee].is_on_path ||
	    estimate->profile->functions.items[callee].is_ours)
		return 0;
	return (double)*costs_at(&estimate->profile->calls, edge);
}

static void spread(struct estimate *estimate, uint32_t parent, uint32_t function, double cost,
		   size_t depth)
{
	struct vertex *vertex = &estimate->vertices[function];
	uint32_t node = call_tree_child(estimate->tree, parent,
					estimate->profile->functions.items[function].name);
	double whole = vertex->self;

	if (!node)
		return;
	estimate->tree->nodes.items[node].total += (uint64_t)MIN(cost + 0.5, 0x1p63);
	vertex->is_on_path = true;
	VEC_FOR (edge, vertex->edges)
		whole += cost_of(estimate, *edge);
	VEC_FOR (edge, vertex->edges) {
		double share = cost * cost_of(estimate, *edge) / MAX(whole, 1);

		if (share >= estimate->smallest && depth + 1 < MAX_TREE_DEPTH)
			spread(estimate, node, callee_of(estimate, *edge), share, depth + 1);
	}
	vertex->is_on_path = false;
}

void call_tree_of_profile(struct call_tree *tree, const struct profile *profile)
{
	struct vertex *vertices CLEANUP(free) =
		allocate(profile->functions.count, sizeof(*vertices));
	struct estimate estimate = {tree, profile, vertices,
				    MAX((double)profile->totals[0] * SMALLEST_SHARE, 0.5)};
	double left = (double)profile->totals[0];

	call_tree_begin(tree, &profile->texts, COST_INSTRUCTIONS);
	for (size_t row = 0; row < profile->self.keys.count; row++)
		vertices[profile->self.keys.items[row] >> 32].self +=
			(double)*costs_at(&profile->self, row);
	for (uint32_t edge = 0; edge < profile->calls.keys.count; edge++) {
		struct vertex *caller = &vertices[profile->calls.keys.items[edge] >> 32];

		*VEC_ADD(caller->edges) = edge;
		caller->calling += cost_of(&estimate, edge);
		vertices[callee_of(&estimate, edge)].called += cost_of(&estimate, edge);
	}
	/* A root is a function that has spent more than its callers gave it. Those with no caller
	 * go first. */
	for (int has_callers = 0; has_callers < 2; has_callers++) {
		for (uint32_t function = 0; function < profile->functions.count; function++) {
			const struct vertex *vertex = &vertices[function];
			double cost = MIN(vertex->self + vertex->calling - vertex->called, left);

			if ((vertex->called > 0) == has_callers && cost >= estimate.smallest &&
			    !profile->functions.items[function].is_ours) {
				spread(&estimate, 0, function, cost, 0);
				left -= cost;
			}
		}
	}
	for (uint32_t function = 0; function < profile->functions.count; function++)
		VEC_FREE(vertices[function].edges);
	call_tree_settle(tree);
}
