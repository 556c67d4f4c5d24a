/* Tells by a thread's stack whether it is still inside a span, which a panic or longjmp may have
 * left. */
#pragma once

#include "plan/span_set.h"
#include "process/module_names.h"
#include "trace/open_spans.h"

/* Set the first two, and the rest to zero. */
struct span_presence {
	const struct span_set *spans;
	struct module_table *modules;
	/* By the module's number. */
	VEC(struct stack_file) files;
};

/* As code_file_id gives it, or 0 if the frame has no file that can be read. */
uint64_t file_id_of_frame(struct span_presence *presence, packed_frame frame);
/* The frames are innermost first. */
enum presence span_presence_in(struct span_presence *presence, uint32_t span,
			       const packed_frame *frames, size_t count);
void span_presence_free(struct span_presence *presence);
