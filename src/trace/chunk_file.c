#include "trace/chunk_file.h"

#include <sys/param.h>
#include <unistd.h>
#include <zlib.h>

/* Enough work to be worth a thread, and little enough to stay in the cache. */
enum { BATCH_BYTES = 512 * 1024, FEWEST_CHUNKS_TO_READ_AHEAD = 8 };

void chunk_file_begin(struct chunk_file *file, int fd)
{
	*file = (struct chunk_file){.fd = fd,
				    .size = lseek(fd, 0, SEEK_END),
				    .decompressor = checked(ZSTD_createDCtx()),
				    .ahead_decompressor = checked(ZSTD_createDCtx())};
}

static void batch_free(struct chunk_batch *batch)
{
	while (batch->taken < batch->count)
		free(batch->contents[batch->taken++]);
}

void chunk_file_free(struct chunk_file *file)
{
	if (file->ahead.offsets)
		pthread_join(file->ahead_thread, NULL);
	batch_free(&file->ready);
	batch_free(&file->ahead);
	ZSTD_freeDCtx(file->decompressor);
	ZSTD_freeDCtx(file->ahead_decompressor);
	close(file->fd);
}

bool chunk_file_header(const struct chunk_file *file, off_t at, struct chunk_header *header)
{
	return pread(file->fd, header, sizeof(*header), at) == sizeof(*header) &&
	       header->checksum ==
		       crc32(0, (const void *)header, offsetof(struct chunk_header, checksum)) &&
	       header->plain_bytes <= MAX_CHUNK_BYTES &&
	       header->code_bytes <= header->plain_bytes &&
	       header->stored_bytes <= ZSTD_COMPRESSBOUND(MAX_CHUNK_BYTES) &&
	       at + (off_t)sizeof(*header) + header->stored_bytes <= file->size;
}

static unsigned char *decompress(const struct chunk_file *file, ZSTD_DCtx *decompressor, off_t at,
				 struct chunk_header *header)
{
	if (!chunk_file_header(file, at, header))
		return NULL;

	char *stored CLEANUP(free) = allocate(header->stored_bytes, 1);
	unsigned char *plain CLEANUP(free) =
		allocate(header->plain_bytes + 2 * MAX_VARINT_BYTES, 1);

	if (pread(file->fd, stored, header->stored_bytes, at + (off_t)sizeof(*header)) !=
		    header->stored_bytes ||
	    ZSTD_decompressDCtx(decompressor, plain, header->plain_bytes, stored,
				header->stored_bytes) != header->plain_bytes)
		return NULL;
	return TAKE(plain);
}

unsigned char *chunk_file_read(struct chunk_file *file, off_t at, struct chunk_header *header)
{
	return decompress(file, file->decompressor, at, header);
}

static void *fill_ahead(void *context)
{
	struct chunk_file *file = context;
	struct chunk_batch *batch = &file->ahead;
	size_t most = MIN(batch->offset_count, CHUNKS_IN_A_BATCH);

	for (size_t bytes = 0; batch->count < most && bytes < BATCH_BYTES; batch->count++) {
		struct chunk_header *header = &batch->headers[batch->count];

		batch->contents[batch->count] = decompress(file, file->ahead_decompressor,
							   batch->offsets[batch->count], header);
		bytes += header->plain_bytes;
	}
	return NULL;
}

static void read_ahead(struct chunk_file *file, const off_t *offsets, size_t count)
{
	if (count < FEWEST_CHUNKS_TO_READ_AHEAD)
		return;
	file->ahead = (struct chunk_batch){.offsets = offsets, .offset_count = count};
	if (pthread_create(&file->ahead_thread, NULL, fill_ahead, file) != 0)
		file->ahead.offsets = NULL;
}

/* Where several lists are read in turn, only one at a time is read ahead. */
unsigned char *chunk_file_read_next(struct chunk_file *file, const off_t *offsets, size_t count,
				    struct chunk_header *header)
{
	struct chunk_batch *ready = &file->ready;

	if (file->ahead.offsets == offsets) {
		pthread_join(file->ahead_thread, NULL);
		batch_free(ready);
		*ready = TAKE_LEAVING(file->ahead, (struct chunk_batch){0});
		read_ahead(file, offsets + ready->count, count - ready->count);
	}
	if (ready->taken < ready->count && ready->offsets + ready->taken == offsets) {
		*header = ready->headers[ready->taken];
		return ready->contents[ready->taken++];
	}
	if (!file->ahead.offsets)
		read_ahead(file, offsets + 1, count - 1);
	return chunk_file_read(file, *offsets, header);
}
