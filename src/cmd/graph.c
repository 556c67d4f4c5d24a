#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/trace_options.h"
#include "trace/format.h"
#include "view/trace/trace_views.h"

typedef VEC(uint32_t) name_list;

/* A lone word is the file if it is one, or if there is no default file to find a function in. */
static bool names_a_function(const struct command_line *line)
{
	if (line->words.count != 1)
		return line->words.count > 1;
	return !is_trace(line->words.items[0]) && access(DEFAULT_RECORDING, F_OK) == 0;
}

static void find_called(const struct call_tree *tree, pattern_list *patterns, name_list *names)
{
	bool *is_tried CLEANUP(free) = allocate(tree->names->texts.count, sizeof(bool));

	VEC_FOR (node, tree->nodes) {
		if (node->name == NO_NAME || is_tried[node->name])
			continue;
		is_tried[node->name] = true;
		if (pattern_list_try(patterns, name_text(tree->names, node->name)))
			*VEC_ADD(*names) = node->name;
	}
}

static int print_graphs(struct viewing *viewing, const struct call_tree *tree,
			pattern_list *patterns, struct error *err)
{
	name_list names CLEANUP_VEC = {0};

	find_called(tree, patterns, &names);

	FILE *out = pattern_list_check(patterns, viewing->trace->path,
				       "`rust_perf report` lists the recorded functions", err) == 0
			    ? viewing_begin_output(viewing, err)
			    : NULL;

	if (out && patterns->count == 0)
		print_call_graph(out, tree, trace_title(viewing->trace));
	for (size_t i = 0; out && i < names.count; i++)
		print_function_graph(out, tree, names.items[i]);
	return out ? paged_output_finish(&viewing->output, err) : -1;
}

int cmd_graph(int argc, char **argv, struct error *err)
{
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line.command = "rust_perf graph",
		.line.usage =
			"Usage: rust_perf graph [OPTIONS] [FUNC] [FILE|DIRECTORY]\n\n"
			"Prints the merged call tree of a recording (default: rust_perf.data).\n"
			"With FUNC, it prints who calls that function, and the tree under it.\n",
		.line.examples =
			"  rust_perf graph -D 3\n  rust_perf graph 'vm::Range::getitem' run.data\n",
	};
	pattern_list patterns CLEANUP_IN_PLACE(pattern_list_free) = {0};
	struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};

	if (viewing_parse(&viewing, argc, argv, err) != 0)
		return -1;
	if (names_a_function(&viewing.line) &&
	    pattern_list_add(&patterns, "FUNC", viewing.line.words.items[0], err) != 0)
		return -1;
	if (viewing_open(&viewing, patterns.count, err) != 0 ||
	    call_tree_of_trace(&tree, viewing.trace, err) != 0)
		return -1;
	return print_graphs(&viewing, &tree, &patterns, err);
}
