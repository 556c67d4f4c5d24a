/*
 * The stacks of a recording of samples, with their addresses and lines. They tell the same as its
 * events in more detail, and lie in chunks of their own, which no other view has to decompress.
 */
#pragma once

#include "stats/sample.h"
#include "trace/chunk_file.h"
#include "trace/frame_table.h"
#include "trace/trace.h"

/* The reader sets the first three, and the rest to zero. */
struct stored_stacks {
	struct chunk_file *file;
	/* The trace's numbers for the file's names. */
	const uint32_t *names;
	size_t name_count;
	offset_list frame_chunks;
	VEC(offset_list) chunks_of_threads;
	/* Filled by trace_frames. */
	bool has_table;
	struct frame_table table;
};

/* For the reader: a chunk of frames, or of a known thread's stacks. */
void stored_stacks_add_chunk(struct stored_stacks *stacks, off_t at,
			     const struct chunk_header *header);
void stored_stacks_free(struct stored_stacks *stacks);

/* A time that a thread spent in one stack. */
struct timed_stack {
	uint32_t thread;
	uint64_t ns;
	/* Indexes of the table's places, outermost first. Only those that pass the filters. */
	const uint32_t *places;
	size_t count;
	/* At least so many are as in the thread's stack before. */
	size_t unchanged;
	/* From 1 up, across all threads. */
	uint64_t number;
	/* These are known whatever the filters leave. The span is a name, or NO_NAME. */
	enum thread_state state;
	uint32_t span;
};

typedef void stack_visitor(void *context, const struct timed_stack *stack);

/* These two are for a trace that has `stacks`. The table is read on first use. */
const struct frame_table *trace_frames(const struct trace *trace);
/* One thread after another. */
int trace_each_stack(struct trace *trace, stack_visitor *visit, void *context, struct error *err);
