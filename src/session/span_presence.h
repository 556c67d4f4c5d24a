/* Tells by a thread's stack whether it is still inside a span, which a panic or longjmp may have
 * left. */
#pragma once

#include "plan/span_set.h"
#include "stats/sample.h"
#include "trace/open_spans.h"

/* Set `spans`, and the rest to zero. */
struct span_presence {
	const struct span_set *spans;
	/* By number. */
	VEC(struct stack_file) files;
};

/* Call it before a batch's frames are judged. */
void span_presence_add_files(struct span_presence *presence, const struct sample_batch *batch);
/* The frames are innermost first. */
enum presence span_presence_in(const struct span_presence *presence, uint32_t span,
			       const packed_frame *frames, size_t count);
void span_presence_free(struct span_presence *presence);
