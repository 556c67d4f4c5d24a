#include "engine/sampler/thread_history.h"

#include <string.h>
#include <sys/param.h>

#include "base/int_map.h"
#include "core/portable.h"

/* The second is two minutes. */
enum { MOST_BYTES = 32 << 20, MOST_BATCHES = 2400 };

struct past_sample {
	uint64_t start_ns;
	uint64_t end_ns;
	uint32_t tid;
	uint32_t first_frame;
	uint16_t frame_count;
	uint8_t state;
	uint64_t guessed_from_ns;
};

struct past_batch {
	/* Of the sample that ends last. */
	uint64_t end_ns;
	/* Sorted by thread, then by end. */
	VEC(struct past_sample) samples;
	/* Equal stacks are kept once. */
	packed_frames frames;
};

static size_t size_of(const struct past_batch *batch)
{
	return batch->samples.capacity * sizeof(struct past_sample) +
	       batch->frames.capacity * sizeof(packed_frame);
}

static void forget_oldest(struct thread_history *history)
{
	struct past_batch *oldest = history->batches.items;

	history->size_bytes -= size_of(oldest);
	history->since_ns = oldest->end_ns;
	VEC_FREE(oldest->samples);
	VEC_FREE(oldest->frames);
	VEC_REMOVE(history->batches, 0);
}

static uint32_t add_frames(struct past_batch *past, struct int_map *known,
			   const packed_frame *frames, size_t count)
{
	uint64_t hash = count;

	for (size_t i = 0; i < count; i++)
		hash = hash_mix(hash, frames[i]);

	uint64_t *end = int_map_place(known, hash);

	if (!*end) {
		memcpy(VEC_RESERVE(past->frames, count), frames, count * sizeof(*frames));
		*end = past->frames.count += count;
	}
	return (uint32_t)(*end - count);
}

static int compare_samples(const void *left, const void *right)
{
	const struct past_sample *a = left;
	const struct past_sample *b = right;

	return COMPARE(a->tid, b->tid) ?: COMPARE(a->end_ns, b->end_ns);
}

void thread_history_add(struct thread_history *history, const struct sample_batch *batch,
			uint64_t until_ns)
{
	struct int_map known CLEANUP_IN_PLACE(int_map_free) = {0};
	struct past_batch past = {.end_ns = until_ns};

	history->until_ns = until_ns;
	VEC_FOR (sample, batch->samples) {
		if (sample->frame_count == 0)
			continue;
		past.end_ns = MAX(past.end_ns, sample->end_ns);
		*VEC_PUSH(past.samples) = (struct past_sample){
			sample->start_ns,
			sample->end_ns,
			sample->tid,
			add_frames(&past, &known, batch->frames.items + sample->first_frame,
				   sample->frame_count),
			sample->frame_count,
			sample->state,
			sample->guessed_from_ns};
	}
	if (past.samples.count == 0)
		return;
	VEC_SORT(past.samples, compare_samples);
	history->size_bytes += size_of(&past);
	*VEC_ADD(history->batches) = past;
	while (history->batches.count > MOST_BATCHES ||
	       (history->size_bytes > MOST_BYTES && history->batches.count > 1))
		forget_oldest(history);
}

/* A thread runs at a call's start and end, so no time off the CPU reaches over either. */
void thread_history_visit(const struct thread_history *history, struct thread_period period,
			  sample_visitor *visit, void *context)
{
	for (size_t i = VEC_LOWER_BOUND(batch, history->batches, batch->end_ns <= period.start_ns);
	     i < history->batches.count; i++) {
		const struct past_batch *batch = &history->batches.items[i];
		size_t at = VEC_LOWER_BOUND(sample, batch->samples,
					    sample->tid != period.tid
						    ? sample->tid < period.tid
						    : sample->end_ns <= period.start_ns);

		for (; at < batch->samples.count && batch->samples.items[at].tid == period.tid;
		     at++) {
			const struct past_sample *sample = &batch->samples.items[at];
			/* A sample from before the period says nothing of where in it the thread
			 * was. */
			bool is_unseen = sample->guessed_from_ns &&
					 sample->guessed_from_ns < period.start_ns;

			if (sample->end_ns > period.end_ns)
				return;
			visit(context, sample->state,
			      sample->end_ns - (sample->state == STATE_RUNNING
							? sample->start_ns
							: MAX(sample->start_ns, period.start_ns)),
			      is_unseen ? &(packed_frame){FRAME_UNSEEN}
					: batch->frames.items + sample->first_frame,
			      is_unseen ? 1 : sample->frame_count);
		}
	}
}

void thread_history_free(struct thread_history *history)
{
	while (history->batches.count > 0)
		forget_oldest(history);
	VEC_FREE(history->batches);
}
