/*
 * Writes samples as a recording's events: a frame begins where a thread's stack gains it, and ends
 * where the stack loses it. So every view of a recording reads them. The same stacks are also
 * written with their addresses and lines, for trace/stored_stacks.h.
 */
#pragma once

#include "stats/sample.h"
#include "trace/frame_table.h"
#include "trace/writer.h"

/* Set the first three, and the rest to zero. */
struct sample_writer {
	struct trace_writer *writer;
	const struct frame_table *table;
	uint64_t period_ns;
	struct frame_table_mark written;
	/* Sorted by tid. */
	VEC(struct written_thread) threads;
	uint32_t threads_in_file;
};

/* `frames` are numbers in the table, outermost first. */
void sample_writer_add(struct sample_writer *samples, const struct sample *sample,
		       const uint32_t *frames, size_t count);
void sample_writer_end_thread(struct sample_writer *samples, uint32_t tid);
void sample_writer_flush(struct sample_writer *samples);
/* Ends the threads that are left. */
void sample_writer_finish(struct sample_writer *samples);
void sample_writer_free(struct sample_writer *samples);
