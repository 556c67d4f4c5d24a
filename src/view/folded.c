/* Folded stacks for flamegraph.pl and inferno: each path, and the cost of its last function itself.
 */
#include "view/trace_text.h"
#include "view/trace_views.h"

struct folding {
	struct printer printer;
	const struct call_tree *tree;
	struct escaped_names names;
	uint32_t path[MAX_TREE_DEPTH + 2];
};

/* The format has no way to quote its separator, which Rust's array types contain. */
static char *without_semicolons(const char *name)
{
	char *printable = text_printable(name);

	for (char *at = printable; (at = strchr(at, ';'));)
		*at = ',';
	return printable;
}

static void print_below(struct folding *folding, uint32_t parent, size_t depth)
{
	CHILDREN_FOR (child, folding->tree, parent) {
		const struct call_node *node = &folding->tree->nodes.items[child];

		folding->path[depth] = node->name;
		for (size_t i = 0; node->self > 0 && i <= depth; i++) {
			print_name(&folding->printer, &folding->names, folding->path[i]);
			print_text(&folding->printer, i < depth ? ";" : " ");
		}
		if (node->self > 0) {
			print_number(&folding->printer, node->self, 0, ' ');
			print_text(&folding->printer, "\n");
		}
		if (!ferror(folding->printer.out))
			print_below(folding, child, depth + 1);
	}
}

void print_folded_stacks(FILE *out, const struct call_tree *tree)
{
	struct folding folding = {.printer.out = out,
				  .tree = tree,
				  .names = {.names = tree->names, .escape = without_semicolons}};

	print_below(&folding, 0, 0);
	printer_flush(&folding.printer);
	escaped_names_free(&folding.names);
}
