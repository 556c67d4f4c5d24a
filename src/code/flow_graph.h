/* Which instructions of a function can run after which, and which must have run before. */
#pragma once

#include "code/exits.h"
#include "code/references.h"

#define NO_NODE UINT32_MAX

typedef VEC(uint32_t) node_list;

struct flow_node {
	/* NULL for the two that stand for no instruction. */
	const struct instruction *instruction;
	/* Where its lists begin in the graph's. Each ends where the next node's begins. */
	uint32_t first_successor;
	uint32_t first_predecessor;
	/* The nearest that lies on every way here. */
	uint32_t dominator;
	/* Each has a higher one than its dominator. 0 if it never runs. */
	uint32_t rank;
	/* Its `struct function_point` among the graph's, plus one, if it leaves the function. */
	uint32_t exit;
	/* Only an exception or a panic leads here. */
	bool is_in_handler;
};

/* All zeros is an empty one. */
struct flow_graph {
	struct function_code code;
	function_points points;
	/* The instructions of each part in turn, and then `root` and `any_case`. */
	VEC(struct flow_node) nodes;
	node_list successors;
	node_list predecessors;
	/* It leads to the entry, and to each handler of exceptions. */
	uint32_t root;
	/* A jump whose table was not found leads here, and from here to all that nothing else does.
	 */
	uint32_t any_case;
};

/* What is known of a file's callees. All zeros but for `references` is a new one. */
struct callee_facts {
	struct references *references;
	/* By address: 1, plus whether it may return. */
	struct int_map returns;
};

/* Returns why the function that starts there cannot be probed safely, or NULL. */
const char *flow_graph_build(struct flow_graph *graph, struct callee_facts *callees,
			     uint64_t start);
void flow_graph_free(struct flow_graph *graph);

/* NO_NODE unless an instruction begins there. */
uint32_t node_at(const struct flow_graph *graph, uint64_t address);
const unsigned char *node_bytes(const struct flow_graph *graph, uint32_t node);
bool dominates(const struct flow_graph *graph, uint32_t node, uint32_t other);

/*
 * Appends each instruction whose result the register may hold before `node`, as far as moves
 * between registers tell. False if it may also hold something else, such as an argument.
 */
bool find_origins(const struct flow_graph *graph, uint32_t node, unsigned number,
		  node_list *origins);

#define FOR_EACH_NEIGHBOUR(other, graph, node, list, first)                                  \
	for (const uint32_t *other = (graph)->list.items + (graph)->nodes.items[node].first; \
	     other < (graph)->list.items + (graph)->nodes.items[(node) + 1].first; other++)
#define FOR_EACH_SUCCESSOR(other, graph, node) \
	FOR_EACH_NEIGHBOUR (other, graph, node, successors, first_successor)
#define FOR_EACH_PREDECESSOR(other, graph, node) \
	FOR_EACH_NEIGHBOUR (other, graph, node, predecessors, first_predecessor)
