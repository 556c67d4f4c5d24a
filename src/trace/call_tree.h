/* Calls merged by their path from the root. */
#pragma once

#include "trace/trace.h"

/* Deeper calls count as time of the one at this depth. */
enum { MAX_TREE_DEPTH = 1024, MAX_TREE_NODES = 1 << 25 };

enum cost_unit { COST_NS, COST_TICKS, COST_INSTRUCTIONS };

struct call_node {
	uint32_t name;
	/* Indexes of nodes. 0 is the root, and so also means none. Children are in the order seen.
	 */
	uint32_t parent;
	uint32_t first_child;
	uint32_t last_child;
	uint32_t next_sibling;
	/* The child that was looked up last. */
	uint32_t recent_child;
	uint64_t calls;
	/* Never less than that of its children, once the tree is settled. */
	uint64_t total;
	uint64_t self;
};

struct call_tree {
	/* Borrowed. */
	const struct name_table *names;
	enum cost_unit unit;
	/* Its counts of calls then mean nothing. */
	bool is_sampled;
	/* A flame graph shows the full name only on hover. */
	bool has_short_labels;
	/* If set, by node: the total that a flame graph colours each against. Borrowed. */
	const uint64_t *usual;
	/* A child comes after its parent. */
	VEC(struct call_node) nodes;
	struct int_map children;
};

void call_tree_begin(struct call_tree *tree, const struct name_table *names, enum cost_unit unit);
void call_tree_free(struct call_tree *tree);

/* Finds or adds a child. 0 if the tree is full. */
uint32_t call_tree_child(struct call_tree *tree, uint32_t parent, uint32_t name);

/* Sets `self`, and the root's total. */
void call_tree_settle(struct call_tree *tree);

/* Begins and settles the tree. The trace must outlive it. */
int call_tree_of_trace(struct call_tree *tree, struct trace *trace, struct error *err);

typedef void tree_visitor(void *context, uint32_t thread, const struct call_tree *tree);

/* Hands over a settled tree for each thread. */
int call_tree_of_each_thread(struct trace *trace, tree_visitor *visit, void *context,
			     struct error *err);

/* Adds a node of another tree with the same names, and all below it, under `parent`. */
void call_tree_graft(struct call_tree *tree, uint32_t parent, const struct call_tree *other,
		     uint32_t node);

#define CHILDREN_FOR(child, tree, node)                                     \
	for (uint32_t child = (tree)->nodes.items[node].first_child; child; \
	     child = (tree)->nodes.items[child].next_sibling)
