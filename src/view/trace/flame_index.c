/*
 * What a flame graph's search adds up: the tree with its narrow frames, but without recursion, as a
 * name counts only where it first stands in a stack. web/flame.js reads a line for each node: its
 * depth, its cost, its name's number, and the first time the name.
 */
#include <inttypes.h>
#include <string.h>

#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"

enum { MAX_INDEX_BYTES = 4 << 20, USUAL_LINE_BYTES = 16 };

struct flame_index {
	struct call_tree tree;
	/* For each name. */
	bool *is_marked;
	uint64_t smallest;
};

static void add_first_calls(struct flame_index *index, uint32_t parent,
			    const struct call_tree *tree, uint32_t node)
{
	CHILDREN_FOR (child, tree, node) {
		const struct call_node *call = &tree->nodes.items[child];
		bool is_recursive = index->is_marked[call->name];
		uint32_t merged =
			is_recursive ? parent : call_tree_child(&index->tree, parent, call->name);

		if (!is_recursive)
			index->tree.nodes.items[merged].total += call->total;
		index->is_marked[call->name] = true;
		add_first_calls(index, merged, tree, child);
		index->is_marked[call->name] = is_recursive;
	}
}

/* Returns about how many bytes it takes. `out` may be NULL. */
static size_t print_nodes(const struct flame_index *index, FILE *out, uint32_t node, size_t depth)
{
	size_t size = 0;

	CHILDREN_FOR (child, &index->tree, node) {
		const struct call_node *call = &index->tree.nodes.items[child];

		if (call->total < index->smallest)
			continue;

		const char *name = index->is_marked[call->name]
					   ? ""
					   : name_text(index->tree.names, call->name);
		char *escaped CLEANUP(free) = out ? markup_escaped(name) : NULL;

		if (out)
			fprintf(out, "%zu %" PRIu64 " %u %s\n", depth, call->total, call->name,
				escaped);
		index->is_marked[call->name] = true;
		size += USUAL_LINE_BYTES + strlen(name) + print_nodes(index, out, child, depth + 1);
	}
	return size;
}

void print_flame_index(FILE *out, const struct call_tree *tree)
{
	size_t name_count = tree->names->texts.count;
	bool *is_marked CLEANUP(free) = allocate(name_count, sizeof(bool));
	struct flame_index index = {.is_marked = is_marked, .smallest = 1};

	call_tree_begin(&index.tree, tree->names, tree->unit);
	add_first_calls(&index, 0, tree, 0);
	for (;; index.smallest *= 2) {
		bool fits = print_nodes(&index, NULL, 0, 0) <= MAX_INDEX_BYTES;

		memset(is_marked, 0, name_count * sizeof(bool));
		if (fits || index.smallest > UINT64_MAX / 2)
			break;
	}
	fprintf(out, "<metadata class=\"index%s\" data-whole=\"%" PRIu64 "\">",
		index.smallest > 1 ? " partial" : "", tree->nodes.items->total);
	print_nodes(&index, out, 0, 0);
	fputs("</metadata>\n", out);
	call_tree_free(&index.tree);
}
