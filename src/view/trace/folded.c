/* Folded stacks for flamegraph.pl and inferno: each path, and the cost of its last function itself.
 */
#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"

struct folding {
	struct printer printer;
	const struct call_tree *tree;
	struct escaped_names names;
	uint32_t path[MAX_TREE_DEPTH + 2];
};

/* The format has no way to quote its separator. In Rust's array types a comma reads well, but two
 * labels must not become one. */
static char *without_semicolons(const char *name)
{
	char *printable CLEANUP(free) = text_printable(name);
	const char *stand_in = text_ends_with(name, "]") ? "\\x3b" : ",";
	char *folded = allocate(strlen(printable) + 1, strlen(stand_in));
	char *out = folded;

	for (const char *at = printable; *at; at++)
		out = *at == ';' ? stpcpy(out, stand_in) : mempcpy(out, at, 1);
	return folded;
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
