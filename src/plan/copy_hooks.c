#include "plan/copy_hooks.h"

#include "core/machine.h"
#include "plan/function_hooks.h"

static struct frame_address frame_at(struct hooked_file *file, const struct flow_graph *graph,
				     struct copy_point point)
{
	const struct instruction *at = graph->nodes.items[point.node].instruction;

	return code_map_frame_address(&file->map,
				      at->address + (point.edge == EDGE_PASSED ? at->length : 0));
}

bool has_known_frames(struct hooked_file *file, const struct flow_graph *graph,
		      const struct copy_outline *outline)
{
	VEC_FOR (point, outline->points) {
		struct frame_address frame = frame_at(file, graph, *point);

		if (!frame.is_known || frame.offset != (int32_t)frame.offset ||
		    (frame.dwarf_base != DWARF_STACK_POINTER &&
		     frame.dwarf_base != DWARF_FRAME_POINTER))
			return false;
	}
	return true;
}

void add_copy_point(struct hooked_file *file, uint32_t group, const struct flow_graph *graph,
		    struct copy_point point)
{
	const struct flow_node *node = &graph->nodes.items[point.node];
	const struct instruction *at = node->instruction;
	struct hook_group *owner = &file->groups.items[group];
	struct instruction_details details =
		inspect_instruction(NATIVE_MACHINE, node_bytes(graph, point.node), at);
	struct hook_action action = {at->address,
				     group,
				     .condition = point.edge == EDGE_BEFORE ? 0 : at->condition,
				     .exit = point.is_entry ? EXIT_NONE : EXIT_RETURN,
				     .is_entry = point.is_entry,
				     .is_stepped = details.is_stepped};

	if (point.leaves_function) {
		action = action_of_point(file, group, &graph->points.items[node->exit - 1]);
		action.is_entry = false;
		if (action.exit == EXIT_COMPUTED) {
			action.detail = (uint32_t)file->jumps.count;
			*VEC_PUSH(file->jumps) = graph->points.items[node->exit - 1].step;
		}
	} else if (owner->kind == GROUP_COPY) {
		struct frame_address frame = frame_at(file, graph, point);
		struct frame_address before = code_map_frame_address(&file->map, at->address);

		action.detail = (uint32_t)(frame.offset - CALL_PUSHES_BYTES);
		action.is_by_frame_pointer = frame.dwarf_base == DWARF_FRAME_POINTER;
		/* A uprobe can only come before its instruction. */
		owner->is_unprobeable |=
			before.offset != frame.offset || before.dwarf_base != frame.dwarf_base;
	}
	action.edge = point.edge;
	action.may_continue = point.may_continue;
	if (point.edge == EDGE_PASSED && action.condition >= CONDITION_X86)
		action.condition ^= 1;
	owner->is_unprobeable |= !details.is_probeable || action.condition == CONDITION_UNKNOWN;
	add_action(file, action);
}
