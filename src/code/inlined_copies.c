/*
 * The compiler mixes a copy's instructions with its caller's, moves them out of loops and branches,
 * and merges them with others. So the copy's entry is only taken for a call if it is plain to see:
 *
 * - One of its instructions lies on every way to the others.
 * - Between that one and the others, its caller calls nothing and decides nothing.
 * - It has a call or a loop, which a compiler neither removes nor repeats as freely as other code.
 *
 * It ends at each edge from which none of its instructions can be reached but through its entry.
 */
#include "code/inlined_copies.h"

enum { IS_OWN = 1, IS_IN_EXTENT = 2, IS_ENTRY = 4, IS_END = 8, IS_SEEN = 16 };

struct tracing {
	const struct flow_graph *graph;
	const struct flow_node *nodes;
	struct copy_outline *outline;
	/* By node. */
	struct int_map marks;
	node_list own;
	/* Those of its own that are in a handler of exceptions, if the others are not. */
	node_list handlers;
	node_list entries;
};

void copy_outline_free(struct copy_outline *outline)
{
	VEC_FREE(outline->points);
	VEC_FREE(outline->extent);
}

static bool has_mark(const struct tracing *tracing, uint32_t node, unsigned mark)
{
	return int_map_get(&tracing->marks, node) & mark;
}

/* Returns whether it is new. */
static bool set_mark(struct tracing *tracing, uint32_t node, unsigned mark)
{
	uint64_t *marks = int_map_place(&tracing->marks, node);

	return !(TAKE_LEAVING(*marks, *marks | mark) & mark);
}

static bool decides_or_calls(const struct flow_node *node)
{
	const struct instruction *at = node->instruction;

	return !at || at->condition || node->exit ||
	       (at->flow != FLOW_ONWARD && at->flow != FLOW_JUMP);
}

static const char *list_own(struct tracing *tracing, const entry_ranges *ranges)
{
	const struct flow_graph *graph = tracing->graph;

	VEC_FOR (range, *ranges) {
		uint32_t node = node_at(graph, range->start);

		if (node == NO_NODE)
			return "the debug information does not fit the code";
		for (; node < graph->root &&
		       tracing->nodes[node].instruction->address - range->start <
			       range->end - range->start;
		     node++)
			if (tracing->nodes[node].rank &&
			    !tracing->nodes[node].instruction->is_padding &&
			    set_mark(tracing, node, IS_OWN))
				*(tracing->nodes[node].is_in_handler ? VEC_PUSH(tracing->handlers)
								     : VEC_PUSH(tracing->own)) =
					node;
	}
	if (tracing->own.count == 0)
		tracing->own = TAKE_LEAVING(tracing->handlers, (node_list){0});
	return tracing->own.count ? NULL : "nothing is left of one of its copies";
}

static void add_entry(struct tracing *tracing, uint32_t node)
{
	set_mark(tracing, node, IS_ENTRY);
	*VEC_ADD(tracing->entries) = node;
}

/* All of its own that can be reached without passing another. */
static void find_entries(struct tracing *tracing)
{
	node_list waiting CLEANUP_VEC = {0};

	for (*VEC_PUSH(waiting) = tracing->graph->root; waiting.count > 0;) {
		uint32_t node = waiting.items[--waiting.count];

		if (has_mark(tracing, node, IS_OWN)) {
			add_entry(tracing, node);
			continue;
		}
		FOR_EACH_SUCCESSOR (next, tracing->graph, node)
			if (!tracing->nodes[*next].is_in_handler &&
			    set_mark(tracing, *next, IS_SEEN))
				*VEC_PUSH(waiting) = *next;
	}
}

/* What gcc has moved to before its entry is no part of the call. */
static const char *find_only_entry(struct tracing *tracing, uint64_t declared)
{
	uint32_t entry = declared ? node_at(tracing->graph, declared) : *tracing->own.items;
	size_t kept = 0;

	VEC_FOR (node, tracing->own)
		if (!declared && tracing->nodes[*node].rank < tracing->nodes[entry].rank)
			entry = *node;
	if (entry == NO_NODE || !tracing->nodes[entry].rank)
		return "the debug information does not fit the code";
	VEC_FOR (node, tracing->own) {
		if (dominates(tracing->graph, entry, *node))
			tracing->own.items[kept++] = *node;
		else if (!declared || decides_or_calls(&tracing->nodes[*node]))
			return "one of its copies has several entries";
	}
	tracing->own.count = kept;
	add_entry(tracing, entry);
	return NULL;
}

static void add_to_extent(struct tracing *tracing, uint32_t node)
{
	if (set_mark(tracing, node, IS_IN_EXTENT))
		*VEC_PUSH(tracing->outline->extent) = node;
}

static void find_extent(struct tracing *tracing)
{
	node_list *extent = &tracing->outline->extent;

	VEC_FOR (node, tracing->entries)
		add_to_extent(tracing, *node);
	VEC_FOR (node, tracing->own)
		add_to_extent(tracing, *node);
	for (size_t i = tracing->entries.count; i < extent->count; i++) {
		uint32_t node = extent->items[i];

		FOR_EACH_PREDECESSOR (before, tracing->graph, node)
			if (tracing->nodes[*before].rank && *before != tracing->graph->root &&
			    tracing->nodes[*before].is_in_handler <=
				    tracing->nodes[node].is_in_handler)
				add_to_extent(tracing, *before);
	}
}

/* Whether the way from its own code back to the node passes nothing of note of its caller's. */
static bool follows_own_code(const struct tracing *tracing, uint32_t node, int steps)
{
	FOR_EACH_PREDECESSOR (before, tracing->graph, node)
		if (has_mark(tracing, *before, IS_IN_EXTENT) ||
		    (steps > 0 && tracing->nodes[*before].rank &&
		     !decides_or_calls(&tracing->nodes[*before]) &&
		     follows_own_code(tracing, *before, steps - 1)))
			return true;
	return false;
}

static const char *check_extent(struct tracing *tracing, bool is_polled)
{
	enum { LONGEST_LATCH = 8 };
	const struct flow_graph *graph = tracing->graph;
	const char *doubt = NULL;

	VEC_FOR (node, tracing->outline->extent) {
		const struct flow_node *at = &tracing->nodes[*node];
		bool is_own = has_mark(tracing, *node, IS_OWN);

		if (!is_own && decides_or_calls(at) && !is_polled)
			doubt = "its code is mixed with its caller's";
		tracing->outline->has_call_or_loop |=
			is_own && ((at->instruction->flow == FLOW_CALL &&
				    at->first_successor < at[1].first_successor) ||
				   (at->exit && at->instruction->flow != FLOW_RETURN));
		FOR_EACH_SUCCESSOR (next, graph, *node) {
			tracing->outline->has_call_or_loop |=
				has_mark(tracing, *next, IS_IN_EXTENT) &&
				tracing->nodes[*next].rank <= at->rank;
			if (*next == graph->any_case && !is_polled)
				doubt = "one of its jumps cannot be followed";
		}
	}
	if (is_polled)
		return doubt;
	if (!tracing->outline->has_call_or_loop)
		return "one of its copies has no call and no loop, so the compiler may have merged or moved it";
	return follows_own_code(tracing, *tracing->entries.items, LONGEST_LATCH)
		       ? "a loop leads back to its entry, which may be its own or its caller's"
		       : doubt;
}

static void add_point(struct tracing *tracing, struct copy_point point)
{
	if (point.is_entry || point.edge != EDGE_BEFORE || set_mark(tracing, point.node, IS_END))
		*VEC_ADD(tracing->outline->points) = point;
}

static bool is_only_reached_from_extent(const struct tracing *tracing, uint32_t node)
{
	FOR_EACH_PREDECESSOR (before, tracing->graph, node)
		if (tracing->nodes[*before].rank && !has_mark(tracing, *before, IS_IN_EXTENT))
			return false;
	return true;
}

/* A hook where other code comes by too does nothing for that, but it may be the head of a loop. */
static void add_end(struct tracing *tracing, uint32_t from, uint32_t to)
{
	const struct instruction *at = tracing->nodes[from].instruction;

	if (to == tracing->graph->any_case)
		return;
	if (!at || is_only_reached_from_extent(tracing, to) ||
	    (at->flow != FLOW_ONWARD && at->flow != FLOW_JUMP))
		add_point(tracing, (struct copy_point){to, .edge = EDGE_BEFORE});
	else if (at->flow == FLOW_JUMP && at->target == tracing->nodes[to].instruction->address)
		add_point(tracing, (struct copy_point){from, .edge = EDGE_TAKEN});
	else
		add_point(tracing, (struct copy_point){from, .edge = EDGE_PASSED});
}

/* One that catches an exception itself ends where its handler goes back to its caller's code. */
static void add_handlers(struct tracing *tracing)
{
	for (size_t i = 0; i < tracing->handlers.count; i++) {
		uint32_t node = tracing->handlers.items[i];

		if (tracing->nodes[node].exit)
			add_point(tracing,
				  (struct copy_point){node, EDGE_TAKEN, .leaves_function = true});
		FOR_EACH_SUCCESSOR (next, tracing->graph, node) {
			const struct flow_node *to = &tracing->nodes[*next];

			if (!to->is_in_handler && !has_mark(tracing, *next, IS_IN_EXTENT))
				add_end(tracing, node, *next);
			else if (to->is_in_handler && (!decides_or_calls(to) || to->exit) &&
				 set_mark(tracing, *next, IS_OWN))
				*VEC_PUSH(tracing->handlers) = *next;
		}
	}
}

static void add_points(struct tracing *tracing)
{
	VEC_FOR (entry, tracing->entries)
		add_point(tracing, (struct copy_point){
					   *entry, .is_entry = true,
					   .may_continue = follows_own_code(tracing, *entry, 0)});
	VEC_FOR (node, tracing->outline->extent) {
		if (tracing->nodes[*node].exit)
			add_point(tracing,
				  (struct copy_point){*node, EDGE_TAKEN, .leaves_function = true});
		FOR_EACH_SUCCESSOR (next, tracing->graph, *node)
			if (!has_mark(tracing, *next, IS_IN_EXTENT))
				add_end(tracing, *node, *next);
	}
	add_handlers(tracing);
}

const char *outline_copy(const struct flow_graph *graph, struct copy_source source,
			 struct copy_outline *outline)
{
	struct tracing tracing = {graph, graph->nodes.items, .outline = outline};
	const char *doubt = list_own(&tracing, source.ranges);

	if (!doubt && source.is_polled)
		find_entries(&tracing);
	else if (!doubt)
		doubt = find_only_entry(&tracing, source.entry);
	if (tracing.entries.count > 0)
		find_extent(&tracing);
	else
		VEC_FOR (node, tracing.own)
			add_to_extent(&tracing, *node);

	const char *flaw = check_extent(&tracing, source.is_polled || doubt);

	doubt = doubt ?: flaw;
	if (!doubt)
		add_points(&tracing);
	int_map_free(&tracing.marks);
	VEC_FREE(tracing.own);
	VEC_FREE(tracing.handlers);
	VEC_FREE(tracing.entries);
	return doubt;
}
