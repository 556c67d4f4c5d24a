/* Writes a recording, chunk by chunk. After a failed write it does nothing more. */
#pragma once

#include "base/json.h"
#include "base/name_table.h"
#include "trace/event.h"
#include "trace/format.h"

struct trace_writer {
	FILE *file;
	/* The errno of the first failed write, or 0. */
	int failure;
	uint64_t bytes_written;
	uint64_t chunks_written;
	const struct name_table *names;
	size_t names_written;
	struct ZSTD_CCtx_s *compressor;
	unsigned char *codes;
	unsigned char *times;
	unsigned char *stored;
	/* Set it after the beginning, or the values of events are not written. */
	bool has_values;
	VEC(unsigned char) values;
};

/* Writes the file's header. `names` must outlive the writer, and may grow. */
void trace_writer_begin(struct trace_writer *writer, FILE *file, const struct name_table *names,
			uint32_t version);
void trace_writer_free(struct trace_writer *writer);

/* Takes the reference. */
void trace_writer_note(struct trace_writer *writer, json_t *note);

/* It must come before the thread's events. The name may hold any bytes. */
void trace_writer_thread(struct trace_writer *writer, uint32_t number, uint32_t pid, uint32_t tid,
			 const char *name);

/* A time that goes back is written as the one before it. */
void trace_writer_events(struct trace_writer *writer, uint32_t thread, const struct event *events,
			 size_t count);

/* A chunk of another kind, after the names that it may use. The header needs no sizes. */
void trace_writer_chunk(struct trace_writer *writer, struct chunk_header header, const void *bytes,
			size_t size);
