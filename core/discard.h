/* The rules for starts that will never be timed. The includer defines the hooks that they need. */
#pragma once

#include "core/keys.h"
#include "core/site.h"

struct hit;

SHARED void hit_count(struct hit *hit, uint32_t series, enum counter counter, int64_t change);
/* Lets go of what hit_track_start kept. */
SHARED void hit_forget(struct hit *hit, const struct frame *frame);

/* Ends the wait of a frame that will not be timed. */
SHARED void frame_discard(struct hit *hit, const struct frame *frame, enum counter fate)
{
	if (frame->state != FRAME_TIMED)
		return;
	hit_count(hit, frame->series, COUNT_IN_FLIGHT, -1);
	hit_count(hit, frame->series, fate, 1);
	hit_forget(hit, frame);
}

SHARED void frames_abandon(struct hit *hit, struct frame *frames, uint32_t count)
{
	for (uint32_t i = 0; frames && i < count; i++) {
		frame_discard(hit, &frames[i], COUNT_ABANDONED);
		frames[i].state = FRAME_EMPTY;
	}
}

/* For a thread that is gone. Leaves the span stack empty. `deep` may be NULL. */
SHARED void span_stack_abandon(struct hit *hit, struct span_stack *span_stack,
			       struct deep_frames *deep)
{
	frame_discard(hit, &span_stack->outermost, COUNT_ABANDONED);
	span_stack->outermost.state = FRAME_EMPTY;
	for (uint32_t slot = 1; deep && span_stack->depth > 1 && slot < MAX_DEPTH; slot++) {
		frame_discard(hit, &deep->at[slot], COUNT_ABANDONED);
		deep->at[slot].state = FRAME_EMPTY;
	}
	span_stack->depth = span_stack->parked = 0;
}

SHARED void key_abandon(struct hit *hit, struct key_bucket *bucket, uint32_t way, uint32_t process)
{
	uint64_t tag = LOAD_ONCE(bucket->tags[way]);
	bool is_unseen = bucket->ways[way].key.span & HAS_LEFT_UNSEEN;
	struct frame frame;

	if (tag > KEY_BUSY && bucket->ways[way].key.process == process &&
	    key_take(bucket, way, tag, &frame))
		frame_discard(hit, &frame, is_unseen ? COUNT_CUT_SHORT : COUNT_ABANDONED);
}

/* For a process that is gone. */
SHARED void key_bucket_abandon(struct hit *hit, struct key_bucket *bucket, uint32_t process)
{
	for (uint32_t way = 0; way < KEY_WAYS; way++)
		key_abandon(hit, bucket, way, process);
}
