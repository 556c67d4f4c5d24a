/* The flame graph of a span's slow calls, coloured by how they differ from the usual ones. */
#include <string.h>
#include <sys/param.h>

#include "elf/frame_text.h"
#include "view/page/page.h"

struct contrast_tree {
	struct name_table names;
	struct call_tree tree;
	VEC(uint64_t) usual;
};

static uint64_t ns_at(const json_t *share, const char *key)
{
	return (uint64_t)MAX(json_integer_value(json_object_get(share, key)), 0);
}

static uint32_t add_frame(struct contrast_tree *contrast, uint32_t parent, const char *name,
			  const json_t *share)
{
	uint32_t node =
		call_tree_child(&contrast->tree, parent, name_table_add(&contrast->names, name));

	contrast->tree.nodes.items[node].total += ns_at(share, "ns");
	*VEC_REACH(contrast->usual, node) += ns_at(share, "usual_ns");
	return node;
}

static const char *frame_at(const json_t *stack, size_t index)
{
	return json_string_value(json_array_get(stack, index)) ?: "";
}

static void add_share(struct contrast_tree *contrast, const json_t *share)
{
	const json_t *stack = json_object_get(share, "stack");
	const char *state = json_string_value(json_object_get(share, "state")) ?: "";
	size_t depth = MIN(json_array_size(stack), MAX_TREE_DEPTH - 1);
	size_t innermost_own = 0;
	uint32_t node = 0;

	*VEC_REACH(contrast->usual, 0) += ns_at(share, "usual_ns");
	while (innermost_own < depth && frame_is_foreign(frame_at(stack, innermost_own)))
		innermost_own++;
	/* The runtime's frames between the program's own tell nothing. */
	for (size_t i = depth; i-- > 0;)
		if (i <= innermost_own || !frame_is_foreign(frame_at(stack, i)))
			node = add_frame(contrast, node, frame_at(stack, i), share);
	for (enum thread_state off = STATE_WAITING; off <= STATE_BLOCKED; off++)
		if (strcmp(state, state_name(off)) == 0)
			add_frame(contrast, node, state_frame_name(off), share);
}

void page_add_contrast(struct page *page, const json_t *object)
{
	struct contrast_tree contrast = {0};
	char *title CLEANUP(free) = format_string(
		"A mean slow call of %s. Red: longer than in a usual call. Blue: shorter.",
		json_string_value(json_object_get(object, "span")) ?: "");
	const json_t *share;
	size_t index;

	call_tree_begin(&contrast.tree, &contrast.names, COST_NS);
	json_array_foreach (json_object_get(object, "where"), index, share)
		add_share(&contrast, share);
	call_tree_settle(&contrast.tree);
	contrast.tree.usual = contrast.usual.items;
	contrast.tree.has_short_labels = true;
	if (contrast.usual.count > 0)
		page_add_flame_graph(page, &contrast.tree, title);
	call_tree_free(&contrast.tree);
	name_table_free(&contrast.names);
	VEC_FREE(contrast.usual);
}
