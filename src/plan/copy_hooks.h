/* Puts in the table the calls that begin and end inside a function: inlined ones, and imports. */
#pragma once

#include "code/inlined_copies.h"
#include "plan/hook_table.h"

/* Whether each of its points has the frame at a known place, so that they can pair. */
bool has_known_frames(struct hooked_file *file, const struct flow_graph *graph,
		      const struct copy_outline *outline);
/* `group` is GROUP_COPY or GROUP_IMPORT. */
void add_copy_point(struct hooked_file *file, uint32_t group, const struct flow_graph *graph,
		    struct copy_point point);
