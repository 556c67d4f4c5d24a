/* Makes a recording of the sampler's batches, and sums them up. */
#pragma once

#include "engine/sampler/frame_names.h"
#include "session/inlined_code.h"
#include "session/own_functions.h"
#include "session/span_presence.h"
#include "trace/function_table.h"
#include "trace/recorder.h"
#include "trace/sample_writer.h"

/* Where threads were off the CPU. */
struct off_place {
	enum thread_state state;
	/* The innermost function that is not the runtime's, and what that had called, or NO_NAME.
	 */
	uint32_t caller;
	uint32_t callee;
	uint64_t ns;
};

struct sample_recorder {
	/* It has the names and the writer. */
	struct recorder *recorder;
	struct open_spans spans;
	/* Before the first batch, set the `modules` of these two, and the `spans` of the first. */
	struct span_presence presence;
	struct frame_names naming;
	struct sample_writer writer;
	struct inlined_code inlined;
	/* Oldest first. They wait for the spans of their time, and for names from a JIT. */
	VEC(struct held_batch {
		struct sample_batch batch;
		uint64_t until_ns;
	}) held;
	size_t held_frames;
	uint64_t flushed_ns;
	/* The latest stack, as the numbers of its frames, and off the CPU as names too. */
	VEC(uint32_t) frames;
	name_numbers stack;
	struct own_functions own;

	uint64_t state_ns[STATE_GONE];
	uint64_t sample_count;
	/* Of the time on the CPU, by name. */
	VEC(struct sampled_function {
		uint64_t total_ns;
		uint64_t self_ns;
		uint64_t last_sample;
	}) functions;
	/* Some self time is not that of the innermost function. */
	bool has_folded;
	VEC(struct off_place) off_places;
	struct int_map off_indexes;
};

/*
 * With `has_spans`, only time inside those that an engine reports to `recorder` counts, and inside
 * the inlined functions of their request.
 */
void sample_recorder_begin(struct sample_recorder *samples, struct recorder *recorder,
			   bool has_spans, long hz, struct messages *messages);
/* Takes a batch that has all up to `until_ns`. The engine must have been served since the last. */
void sample_recorder_add(struct sample_recorder *samples, struct sample_batch batch,
			 uint64_t until_ns);
/* Writes what is left, and sorts `off_places`, longest first. */
void sample_recorder_finish(struct sample_recorder *samples);
/* Where the time on the CPU went. Self time is as session/own_functions.h has it. */
void sample_recorder_table(const struct sample_recorder *samples, function_table *table);
void sample_recorder_free(struct sample_recorder *samples);
