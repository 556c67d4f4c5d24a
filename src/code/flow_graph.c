#include "code/flow_graph.h"

#include <string.h>

#include "base/text.h"
#include "core/machine.h"

enum { SWITCH_INSTRUCTIONS = 6, MOST_ORIGIN_STEPS = 1 << 14 };

struct edge {
	uint32_t from;
	uint32_t to;
};

struct builder {
	struct flow_graph *graph;
	struct callee_facts *callees;
	struct code_map *map;
	VEC(struct edge) edges;
	/* The jumps through a table, and where those begin. */
	VEC(struct table_jump {
		uint64_t table;
		uint32_t node;
		uint32_t entry_bytes;
	}) table_jumps;
};

void flow_graph_free(struct flow_graph *graph)
{
	function_code_free(&graph->code);
	VEC_FREE(graph->points);
	VEC_FREE(graph->nodes);
	VEC_FREE(graph->successors);
	VEC_FREE(graph->predecessors);
	*graph = (struct flow_graph){0};
}

uint32_t node_at(const struct flow_graph *graph, uint64_t address)
{
	size_t before = 0;

	FOR_EACH_PART (part, &graph->code) {
		const struct instruction *found =
			part_holds(part->part, address) ? listing_find(part, address) : NULL;

		if (found)
			return (uint32_t)(before + (size_t)(found - part->code.items));
		before += part->code.count;
	}
	return NO_NODE;
}

const unsigned char *node_bytes(const struct flow_graph *graph, uint32_t node)
{
	uint64_t address = graph->nodes.items[node].instruction->address;

	return listing_bytes(part_at(&graph->code, address), address);
}

static bool import_never_returns(const char *name)
{
	static const char *const names[] = {"abort",
					    "exit",
					    "Exit",
					    "quick_exit",
					    "pthread_exit",
					    "longjmp",
					    "siglongjmp",
					    "longjmp_chk",
					    "assert_fail",
					    "stack_chk_fail",
					    "cxa_throw",
					    "cxa_rethrow",
					    "Unwind_Resume",
					    "cxa_bad_cast",
					    "cxa_bad_typeid",
					    "err",
					    "errx",
					    "chk_fail",
					    "libc_start_main",
					    "ZSt9terminatev",
					    "cxa_pure_virtual"};

	name += strspn(name, "_");
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return text_after(name, "cxa_throw_") ||
	       (text_after(name, "ZSt") && strstr(name, "__throw_"));
}

static bool has_way_out(struct code_map *map, uint64_t start)
{
	function_points points CLEANUP_VEC = {0};
	const struct symbol *symbol = symbol_table_find(map->symbols, start);

	if (symbol && import_never_returns(symbol->raw))
		return false;
	return find_function_points(map, start, &points) || points.count > 1 ||
	       points.items->step.exit != EXIT_NONE;
}

static bool may_return(struct callee_facts *callees, const struct instruction *call)
{
	if (!call->target)
		return true;
	if (!int_map_get(&callees->returns, call->target)) {
		struct reference callee = reference_at(callees->references, call->target);
		struct code_map *map = callees->references->map;
		bool does = is_own_code(&map->sections, callee.address)
				    ? has_way_out(map, callee.address)
				    : !callee.name || !import_never_returns(callee.name);

		*int_map_place(&callees->returns, call->target) = 1 + does;
	}
	return int_map_get(&callees->returns, call->target) == 2;
}

static void add_edge(struct builder *builder, uint32_t from, uint32_t to)
{
	if (to != NO_NODE)
		*VEC_PUSH(builder->edges) = (struct edge){from, to};
}

/* movslq (BASE, INDEX, 4), and somewhere before it a lea of the table into BASE. 0 if it is not. */
static uint64_t x86_table_of(const struct flow_graph *graph, uint32_t jump)
{
	int base = -1;

	for (uint32_t node = jump;
	     node-- > 0 && (base >= 0 || jump - node < SWITCH_INSTRUCTIONS);) {
		const struct instruction *at = graph->nodes.items[node].instruction;
		const unsigned char *bytes = node_bytes(graph, node);

		if (at->length < 4 || (*bytes & 0xf8) != 0x48)
			continue;
		if (base < 0 && bytes[1] == 0x63 && (bytes[2] & 7) == 4 && bytes[3] >> 6 == 2)
			base = (*bytes & 1) << 3 | (bytes[3] & 7);
		else if (bytes[1] == 0x8d && at->target &&
			 ((*bytes & 4) << 1 | (bytes[2] >> 3 & 7)) == base)
			return at->target;
	}
	return 0;
}

static void add_computed_jump(struct builder *builder, uint32_t node)
{
	const struct flow_graph *graph = builder->graph;
	int machine = builder->map->file->header.e_machine;
	struct arg_spec to = inspect_instruction(machine, node_bytes(graph, node),
						 graph->nodes.items[node].instruction)
				     .destination;
	bool is_absolute = to.kind == ARG_MEMORY && to.base == NO_REGISTER && to.shift == 3;
	uint64_t table = is_absolute		? (uint64_t)to.offset
			 : machine == EM_X86_64 ? x86_table_of(graph, node)
						: 0;

	*VEC_ADD(builder->table_jumps) = (struct table_jump){table, node, is_absolute ? 8 : 4};
}

static void add_cases(struct builder *builder)
{
	struct flow_graph *graph = builder->graph;

	VEC_SORT_BY(builder->table_jumps, table);
	VEC_FOR (jump, builder->table_jumps) {
		size_t next =
			VEC_LOWER_BOUND(other, builder->table_jumps, other->table <= jump->table);
		struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
		address_list cases CLEANUP_VEC = {0};

		list_cases(&graph->code, &builder->map->sections,
			   (struct code_part){jump->table,
					      next < builder->table_jumps.count
						      ? builder->table_jumps.items[next].table
						      : UINT64_MAX},
			   jump->entry_bytes, &cases);
		VEC_FOR (address, cases)
			if (!TAKE_LEAVING(*int_map_place(&seen, *address), true))
				add_edge(builder, jump->node, node_at(graph, *address));
		if (cases.count == 0)
			add_edge(builder, jump->node, graph->any_case);
	}
}

static void add_edges_from(struct builder *builder, uint32_t node)
{
	struct flow_graph *graph = builder->graph;
	const struct flow_node *from = &graph->nodes.items[node];
	const struct instruction *at = from->instruction;
	enum function_exit exit =
		from->exit ? graph->points.items[from->exit - 1].step.exit : EXIT_NONE;

	if (falls_through(at) && from[1].instruction &&
	    from[1].instruction->address == at->address + at->length &&
	    (at->flow != FLOW_CALL || may_return(builder->callees, at)))
		add_edge(builder, node, node + 1);
	if (at->flow == FLOW_JUMP)
		add_edge(builder, node, node_at(graph, at->target));
	if ((at->flow == FLOW_SWITCH || at->flow == FLOW_COMPUTED_JUMP) &&
	    (exit == EXIT_NONE || exit == EXIT_COMPUTED))
		add_computed_jump(builder, node);
}

/* Padding leads on, but nothing leads to it. */
static void adopt_orphans(struct builder *builder)
{
	struct flow_graph *graph = builder->graph;
	bool *is_led_to CLEANUP(free) = allocate(graph->nodes.count, sizeof(bool));

	*is_led_to = true;
	VEC_FOR (edge, builder->edges)
		is_led_to[edge->to] |= edge->to != edge->from + 1 ||
				       !graph->nodes.items[edge->from].instruction->is_padding;
	add_edge(builder, graph->root, 0);
	for (uint32_t node = 1; node < graph->root; node++) {
		const struct instruction *before = graph->nodes.items[node - 1].instruction;

		is_led_to[node] |=
			is_led_to[node - 1] && before->is_padding && falls_through(before);
		if (!is_led_to[node] && !graph->nodes.items[node].instruction->is_padding)
			add_edge(builder,
				 is_led_to[graph->any_case] ? graph->any_case : graph->root, node);
	}
}

static void index_edges(struct builder *builder)
{
	struct flow_graph *graph = builder->graph;
	struct flow_node *nodes = graph->nodes.items;
	size_t count = builder->edges.count;

	VEC_FOR (edge, builder->edges) {
		nodes[edge->from].first_successor++;
		nodes[edge->to].first_predecessor++;
	}
	for (size_t i = 1; i < graph->nodes.count; i++) {
		nodes[i].first_successor += nodes[i - 1].first_successor;
		nodes[i].first_predecessor += nodes[i - 1].first_predecessor;
	}
	(void)VEC_RESERVE(graph->successors, count);
	(void)VEC_RESERVE(graph->predecessors, count);
	while (count-- > 0) {
		struct edge edge = builder->edges.items[count];

		graph->successors.items[--nodes[edge.from].first_successor] = edge.to;
		graph->predecessors.items[--nodes[edge.to].first_predecessor] = edge.from;
	}
}

/* Appends each node once all that it leads to is in. The entry's are thus reached before handlers.
 */
static void order_nodes(struct flow_graph *graph, node_list *order)
{
	struct flow_node *nodes = graph->nodes.items;
	VEC(struct edge) path CLEANUP_VEC = {0};

	*VEC_PUSH(path) = (struct edge){graph->root, nodes[graph->root].first_successor};
	while (path.count > 0) {
		struct edge *top = VEC_LAST(path);

		if (top->to == nodes[top->from + 1].first_successor) {
			*VEC_PUSH(*order) = path.items[--path.count].from;
			continue;
		}

		uint32_t next = graph->successors.items[top->to++];

		if (TAKE_LEAVING(nodes[next].rank, 1))
			continue;
		nodes[next].is_in_handler =
			path.count == 1 ? next != 0 : nodes[top->from].is_in_handler;
		*VEC_PUSH(path) = (struct edge){next, nodes[next].first_successor};
	}
	for (size_t i = 0; i < order->count; i++)
		nodes[order->items[i]].rank = (uint32_t)(order->count - i);
}

static uint32_t common_dominator(const struct flow_node *nodes, uint32_t one, uint32_t other)
{
	while (one != other)
		if (nodes[one].rank > nodes[other].rank)
			one = nodes[one].dominator;
		else
			other = nodes[other].dominator;
	return one;
}

/* A handler is entered from some call, so its way back to the other code is no way round that. */
static void find_dominators(struct flow_graph *graph)
{
	struct flow_node *nodes = graph->nodes.items;
	node_list order CLEANUP_VEC = {0};

	order_nodes(graph, &order);
	nodes[graph->root].dominator = graph->root;
	for (bool has_changed = true; TAKE_LEAVING(has_changed, false);) {
		for (size_t i = order.count - !!order.count; i-- > 0;) {
			struct flow_node *node = &nodes[order.items[i]];
			uint32_t found = NO_NODE;

			FOR_EACH_PREDECESSOR (before, graph, order.items[i])
				if (nodes[*before].dominator != NO_NODE &&
				    nodes[*before].is_in_handler <= node->is_in_handler)
					found = found == NO_NODE
							? *before
							: common_dominator(nodes, found, *before);
			has_changed |= TAKE_LEAVING(node->dominator, found) != found;
		}
	}
}

bool dominates(const struct flow_graph *graph, uint32_t node, uint32_t other)
{
	while (graph->nodes.items[other].rank > graph->nodes.items[node].rank)
		other = graph->nodes.items[other].dominator;
	return other == node;
}

const char *flow_graph_build(struct flow_graph *graph, struct callee_facts *callees, uint64_t start)
{
	struct builder builder = {graph, callees, .map = callees->references->map};
	const char *obstacle = decode_function(builder.map, start, &graph->code, &graph->points);

	if (obstacle)
		return obstacle;
	FOR_EACH_PART (part, &graph->code)
		VEC_FOR (instruction, part->code)
			*VEC_PUSH(graph->nodes) =
				(struct flow_node){instruction, .dominator = NO_NODE};
	graph->root = (uint32_t)graph->nodes.count;
	graph->any_case = graph->root + 1;
	/* One more ends the lists. */
	for (int i = 0; i < 3; i++)
		VEC_ADD(graph->nodes)->dominator = NO_NODE;
	VEC_FOR (point, graph->points)
		if (point->step.exit != EXIT_NONE && point->step.exit != EXIT_LOOP)
			graph->nodes.items[node_at(graph, point->address)].exit =
				(uint32_t)(point - graph->points.items) + 1;
	for (uint32_t node = 0; node < graph->root; node++)
		add_edges_from(&builder, node);
	add_cases(&builder);
	adopt_orphans(&builder);
	index_edges(&builder);
	find_dominators(graph);
	VEC_FREE(builder.edges);
	VEC_FREE(builder.table_jumps);
	return NULL;
}

bool find_origins(const struct flow_graph *graph, uint32_t node, unsigned number,
		  node_list *origins)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	/* Each is a node, and the register that is sought before it. */
	VEC(struct edge) waiting CLEANUP_VEC = {0};

	for (*VEC_PUSH(waiting) = (struct edge){node, number}; waiting.count > 0;) {
		struct edge sought = waiting.items[--waiting.count];

		if (TAKE_LEAVING(*int_map_place(&seen, (uint64_t)sought.from << 8 | sought.to),
				 true))
			continue;
		if (sought.from == 0 || seen.count > MOST_ORIGIN_STEPS)
			return false;
		FOR_EACH_PREDECESSOR (before, graph, sought.from) {
			const struct flow_node *at = &graph->nodes.items[*before];
			struct register_effect effect =
				at->instruction ? register_effect_of(NATIVE_MACHINE,
								     node_bytes(graph, *before),
								     at->instruction)
						: (struct register_effect){0};

			if (!at->rank)
				continue;
			if (!(effect.written >> sought.to & 1))
				*VEC_PUSH(waiting) = (struct edge){*before, sought.to};
			else if (effect.source != NO_REGISTER)
				*VEC_PUSH(waiting) = (struct edge){*before, effect.source};
			else
				*VEC_ADD(*origins) = *before;
		}
	}
	return origins->count > 0;
}
