#include "trace/call_tree.h"

#include <sys/param.h>

void call_tree_begin(struct call_tree *tree, const struct name_table *names, enum cost_unit unit)
{
	*tree = (struct call_tree){.names = names, .unit = unit};
	VEC_ADD(tree->nodes)->name = NO_NAME;
}

void call_tree_free(struct call_tree *tree)
{
	VEC_FREE(tree->nodes);
	int_map_free(&tree->children);
}

uint32_t call_tree_child(struct call_tree *tree, uint32_t parent, uint32_t name)
{
	uint32_t child = tree->nodes.items[parent].recent_child;
	uint64_t key = (uint64_t)parent << 32 | name;

	if (tree->nodes.items[child].name == name)
		return child;
	child = (uint32_t)int_map_get(&tree->children, key);
	if (!child && tree->nodes.count < MAX_TREE_NODES) {
		child = (uint32_t)tree->nodes.count;
		*VEC_ADD(tree->nodes) = (struct call_node){.name = name, .parent = parent};
		*int_map_place(&tree->children, key) = child;

		struct call_node *above = &tree->nodes.items[parent];

		*(above->last_child ? &tree->nodes.items[above->last_child].next_sibling
				    : &above->first_child) = child;
		above->last_child = child;
	}
	return tree->nodes.items[parent].recent_child = child;
}

void call_tree_settle(struct call_tree *tree)
{
	uint64_t *below CLEANUP(free) = allocate(tree->nodes.count, sizeof(uint64_t));

	for (size_t i = tree->nodes.count; i-- > 0;) {
		struct call_node *node = &tree->nodes.items[i];

		node->total = MAX(node->total, below[i]);
		node->self = node->total - below[i];
		if (__builtin_add_overflow(below[node->parent], node->total, &below[node->parent]))
			below[node->parent] = UINT64_MAX;
	}
}

struct builder {
	struct call_tree *tree;
	uint32_t current;
	/* Open calls that have no node. */
	uint64_t hidden;
	bool has_hidden;
};

static void add_call(struct call_tree *tree, uint32_t node, uint64_t duration_ns)
{
	tree->nodes.items[node].calls++;
	tree->nodes.items[node].total += node ? duration_ns : 0;
}

static void add_any_event(struct builder *builder, const struct event *event)
{
	struct call_tree *tree = builder->tree;

	if (event->kind == EVENT_ENTER) {
		uint32_t child = builder->hidden || event->depth >= MAX_TREE_DEPTH
					 ? 0
					 : call_tree_child(tree, builder->current, event->name);

		builder->current = child ? child : builder->current;
		builder->hidden += !child;
		builder->has_hidden |= !child;
	} else if (event_closes_call(event) && builder->hidden) {
		builder->hidden--;
	} else if (event_closes_call(event)) {
		if (event->kind != EVENT_WITHDRAWN)
			add_call(tree, builder->current, event->duration_ns);
		builder->current = tree->nodes.items[builder->current].parent;
	} else if (event->kind != EVENT_LOST) {
		/* A detached span is inside nothing: it may be longer than what is open at its end.
		 */
		add_call(tree,
			 call_tree_child(tree, event->kind == EVENT_INSTANT ? builder->current : 0,
					 event->name),
			 event->duration_ns);
	}
}

/* The two usual cases come first, with the current node in a register. */
static bool add_events(void *context, uint32_t thread, const struct event *events, size_t count)
{
	struct builder *builder = context;
	struct call_node *nodes = builder->tree->nodes.items;
	uint32_t current = builder->current;

	for (const struct event *event = events; event < events + count; event++) {
		struct call_node *node = &nodes[current];

		if (event->kind == EVENT_EXIT && !builder->hidden) {
			node->calls++;
			node->total += event->duration_ns;
			current = node->parent;
		} else if (event->kind == EVENT_ENTER && !builder->hidden &&
			   nodes[node->recent_child].name == event->name &&
			   event->depth < MAX_TREE_DEPTH) {
			current = node->recent_child;
		} else {
			builder->current = current;
			add_any_event(builder, event);
			current = builder->current;
			nodes = builder->tree->nodes.items;
		}
	}
	builder->current = current;
	return true;
}

static void begin_for_trace(struct call_tree *tree, const struct trace *trace)
{
	call_tree_begin(tree, &trace->names, trace->counts_ticks ? COST_TICKS : COST_NS);
	tree->is_sampled = trace->is_sampled;
	tree->has_short_labels = trace->options.shortening == SHORT_LABELS;
}

static void warn_of_hidden_calls(const struct builder *builder, const struct trace *trace)
{
	if (builder->has_hidden)
		warn_user(
			trace->options.messages,
			"calls past a depth of %d, or past %d paths, are shown as time of their caller",
			MAX_TREE_DEPTH, MAX_TREE_NODES);
}

int call_tree_of_trace(struct call_tree *tree, struct trace *trace, struct error *err)
{
	struct builder builder = {.tree = tree};

	begin_for_trace(tree, trace);
	if (trace_each_event(trace, add_events, &builder, err) != 0)
		return -1;
	warn_of_hidden_calls(&builder, trace);
	call_tree_settle(tree);
	return 0;
}

int call_tree_of_each_thread(struct trace *trace, tree_visitor *visit, void *context,
			     struct error *err)
{
	struct builder builder = {0};
	int result = 0;

	for (uint32_t thread = 0; thread < trace->threads.count && result == 0; thread++) {
		struct call_tree tree CLEANUP_IN_PLACE(call_tree_free);
		struct thread_walk walk CLEANUP_IN_PLACE(thread_walk_free);

		begin_for_trace(builder.tree = &tree, trace);
		thread_walk_begin(&walk, trace, thread);
		while ((result = thread_walk_next(&walk, err)) > 0)
			add_events(&builder, thread, walk.events.items, walk.events.count);
		call_tree_settle(&tree);
		visit(context, thread, &tree);
	}
	progress_end(&trace->progress);
	warn_of_hidden_calls(&builder, trace);
	return result;
}

void call_tree_graft(struct call_tree *tree, uint32_t parent, const struct call_tree *other,
		     uint32_t node)
{
	const struct call_node *from = &other->nodes.items[node];
	uint32_t copy = call_tree_child(tree, parent, from->name);

	tree->nodes.items[copy].calls += from->calls;
	tree->nodes.items[copy].total += from->total;
	CHILDREN_FOR (child, other, node)
		call_tree_graft(tree, copy, other, child);
}
