/* The chunks of a recording: checked, decompressed, and read ahead on a second thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>
#include <zstd.h>

#include "base/memory.h"
#include "trace/format.h"

enum { CHUNKS_IN_A_BATCH = 64 };

typedef VEC(off_t) offset_list;

/* Chunks of one list that were read together. */
struct chunk_batch {
	/* The place in the list of the first, and how many the list has from there. */
	const off_t *offsets;
	size_t offset_count;
	size_t count;
	size_t taken;
	struct chunk_header headers[CHUNKS_IN_A_BATCH];
	unsigned char *contents[CHUNKS_IN_A_BATCH];
};

struct chunk_file {
	int fd;
	off_t size;
	ZSTD_DCtx *decompressor;
	struct chunk_batch ready;
	/* While its `offsets` is set, the rest of it and these two belong to the second thread. */
	struct chunk_batch ahead;
	ZSTD_DCtx *ahead_decompressor;
	pthread_t ahead_thread;
};

/* Takes the descriptor. */
void chunk_file_begin(struct chunk_file *file, int fd);
void chunk_file_free(struct chunk_file *file);

/* False unless a whole chunk lies there. */
bool chunk_file_header(const struct chunk_file *file, off_t at, struct chunk_header *header);

/* New memory, or NULL if it is damaged. Zeros follow it, so that a cut-off number or name ends. */
unsigned char *chunk_file_read(struct chunk_file *file, off_t at, struct chunk_header *header);

/* The same for the first of a list that will be read in order. The list must outlive the file. */
unsigned char *chunk_file_read_next(struct chunk_file *file, const off_t *offsets, size_t count,
				    struct chunk_header *header);
