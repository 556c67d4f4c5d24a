/* The merged call tree, in the layout of uftrace's graph. */
#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"

enum { INDENT_BYTES = 3 };

struct graph {
	struct printer printer;
	const struct call_tree *tree;
	struct escaped_names names;
	/* For samples: what the shares are of. Else 0. */
	uint64_t whole;
	char indent[INDENT_BYTES * (MAX_TREE_DEPTH + 2)];
};

static struct graph *graph_new(FILE *out, const struct call_tree *tree, const char *title)
{
	struct graph *graph = NEW(struct graph);
	char *printable CLEANUP(free) = text_printable(title);

	graph->printer.out = out;
	graph->tree = tree;
	graph->whole = tree->is_sampled ? tree->nodes.items->total ?: 1 : 0;
	graph->names = (struct escaped_names){.names = tree->names, .escape = text_printable};
	fprintf(out, "# Function Call Graph for '%s'\n", printable);
	return graph;
}

static void graph_finish(struct graph *graph)
{
	print_text(&graph->printer, "\n");
	printer_flush(&graph->printer);
	escaped_names_free(&graph->names);
	free(graph);
}

static void print_weight(struct graph *graph, uint64_t total, uint64_t calls)
{
	char share[32];

	if (!graph->whole) {
		print_number(&graph->printer, calls, 0, ' ');
		return;
	}
	snprintf(share, sizeof(share), "%.1f%%", 100 * (double)total / (double)graph->whole);
	print_text(&graph->printer, share);
}

static void begin_line(struct graph *graph, uint64_t total, size_t indent, const char *branch,
		       uint64_t calls)
{
	print_text(&graph->printer, "  ");
	print_duration(&graph->printer, total, graph->tree->unit == COST_TICKS);
	print_text(&graph->printer, " : ");
	print_bytes(&graph->printer, graph->indent, indent);
	print_text(&graph->printer, branch);
	print_text(&graph->printer, "(");
	print_weight(graph, total, calls);
	print_text(&graph->printer, ") ");
}

/* An only child goes straight under its parent. Several branch off a bar. */
static void print_children(struct graph *graph, uint32_t parent, size_t indent)
{
	const struct call_node *nodes = graph->tree->nodes.items;
	bool branches = nodes[parent].first_child != nodes[parent].last_child;

	CHILDREN_FOR (child, graph->tree, parent) {
		bool is_last = !nodes[child].next_sibling;

		begin_line(graph, nodes[child].total, indent, branches ? " +-" : "",
			   nodes[child].calls);
		print_name(&graph->printer, &graph->names, nodes[child].name);
		print_text(&graph->printer, "\n");
		memcpy(graph->indent + indent, is_last ? "   " : " | ", INDENT_BYTES);
		print_children(graph, child, indent + (branches ? INDENT_BYTES : 0));
		if (ferror(graph->printer.out))
			return;
		if (!is_last) {
			print_text(&graph->printer, "             : ");
			print_bytes(&graph->printer, graph->indent, indent + INDENT_BYTES);
			print_text(&graph->printer, "\n");
		}
	}
}

static void print_heading(struct graph *graph)
{
	print_text(&graph->printer,
		   "========== FUNCTION CALL GRAPH ==========\n# TOTAL TIME   FUNCTION\n");
}

void print_call_graph(FILE *out, const struct call_tree *tree, const char *title)
{
	struct graph *graph CLEANUP(free) = graph_new(out, tree, title);
	char *printable CLEANUP(free) = text_printable(title);

	print_heading(graph);
	begin_line(graph, tree->nodes.items->total, 0, "", 1);
	print_text(&graph->printer, printable);
	print_text(&graph->printer, "\n");
	print_children(graph, 0, 0);
	graph_finish(TAKE(graph));
}

/* Returns the depth of `node`. */
static uint64_t print_path(struct graph *graph, uint32_t node)
{
	const struct call_node *nodes = graph->tree->nodes.items;
	uint64_t depth = nodes[node].parent ? print_path(graph, nodes[node].parent) + 1 : 0;

	print_text(&graph->printer, "   [");
	print_number(&graph->printer, depth, 0, ' ');
	print_text(&graph->printer, "] ");
	print_name(&graph->printer, &graph->names, nodes[node].name);
	print_text(&graph->printer, "\n");
	return depth;
}

/* Prints the path of each outermost call of `name`, and adds what is under it to `merged`. */
static void gather(struct graph *graph, uint32_t parent, uint32_t name, struct call_tree *merged,
		   uint64_t *found)
{
	CHILDREN_FOR (child, graph->tree, parent) {
		const struct call_node *node = &graph->tree->nodes.items[child];

		if (node->name != name) {
			gather(graph, child, name, merged, found);
			continue;
		}
		print_text(&graph->printer, " backtrace #");
		print_number(&graph->printer, (*found)++, 0, ' ');
		print_text(&graph->printer, graph->whole ? ": share " : ": hit ");
		print_weight(graph, node->total, node->calls);
		print_text(&graph->printer, ", time ");
		print_duration(&graph->printer, node->total, graph->tree->unit == COST_TICKS);
		print_text(&graph->printer, "\n");
		print_path(graph, child);
		print_text(&graph->printer, "\n");
		call_tree_graft(merged, 0, graph->tree, child);
	}
}

void print_function_graph(FILE *out, const struct call_tree *tree, uint32_t name)
{
	struct graph *graph = graph_new(out, tree, name_text(tree->names, name));
	struct call_tree merged CLEANUP_IN_PLACE(call_tree_free);
	uint64_t found = 0;

	call_tree_begin(&merged, tree->names, tree->unit);
	print_text(&graph->printer, "=============== BACKTRACE ===============\n");
	gather(graph, 0, name, &merged, &found);
	graph->tree = &merged;
	print_heading(graph);
	print_children(graph, 0, 0);
	graph_finish(graph);
}
