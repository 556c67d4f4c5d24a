/* The chunks of a recording: checked, decompressed, and read ahead on a second thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>
#include <zstd.h>

#include "trace/format.h"

struct chunk_file {
	int fd;
	off_t size;
	ZSTD_DCtx *decompressor;
	/* The one chunk that is being read ahead, if `at` is not 0. */
	struct {
		off_t at;
		pthread_t thread;
		ZSTD_DCtx *decompressor;
		struct chunk_header header;
		unsigned char *plain;
	} ahead;
};

/* Takes the descriptor. */
void chunk_file_begin(struct chunk_file *file, int fd);
void chunk_file_free(struct chunk_file *file);

/* False unless a whole chunk lies there. */
bool chunk_file_header(const struct chunk_file *file, off_t at, struct chunk_header *header);

/* New memory, or NULL if it is damaged. Zeros follow it, so that a cut-off number or name ends. */
unsigned char *chunk_file_read(struct chunk_file *file, off_t at, struct chunk_header *header);

/* A hint that this chunk is wanted next. */
void chunk_file_read_ahead(struct chunk_file *file, off_t at);
