/* The sampler's recent samples, kept so that a call can be looked up after its end. */
#pragma once

#include "stats/sample.h"

/* All zeros is an empty one. */
struct thread_history {
	/* Oldest first. */
	VEC(struct past_batch) batches;
	size_t size_bytes;
	/* It has all that ended between these two. */
	uint64_t since_ns;
	uint64_t until_ns;
};

/* One thread, for some time. */
struct thread_period {
	uint32_t tid;
	uint64_t start_ns;
	uint64_t end_ns;
};

/* `ns` is the sample's part of the period. `frames` are innermost first. */
typedef void sample_visitor(void *context, enum thread_state state, uint64_t ns,
			    const packed_frame *frames, size_t frame_count);

/* Copies the batch, which has all up to `until_ns`, and forgets the oldest if it must. */
void thread_history_add(struct thread_history *history, const struct sample_batch *batch,
			uint64_t until_ns);
void thread_history_visit(const struct thread_history *history, struct thread_period period,
			  sample_visitor *visit, void *context);
void thread_history_free(struct thread_history *history);
