/*
 * Writes samples as a recording's events: a frame begins where a thread's stack gains it, and ends
 * where the stack loses it. So every view of a recording reads them.
 */
#pragma once

#include "stats/stretch.h"
#include "trace/writer.h"

/* Set the first two, and the rest to zero. */
struct sample_writer {
	struct trace_writer *writer;
	uint64_t period_ns;
	/* Sorted by tid. */
	VEC(struct written_thread) threads;
	uint32_t threads_in_file;
};

/* `names` are the stack's, outermost first. */
void sample_writer_add(struct sample_writer *samples, const struct stretch *stretch,
		       const uint32_t *names, size_t count);
void sample_writer_end_thread(struct sample_writer *samples, uint32_t tid);
void sample_writer_flush(struct sample_writer *samples);
/* Ends the threads that are left. */
void sample_writer_finish(struct sample_writer *samples);
void sample_writer_free(struct sample_writer *samples);
