#include "trace/chunk_file.h"

#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"

/* A smaller chunk is read in less time than it takes to start a thread. */
enum { LEAST_BYTES_TO_READ_AHEAD = 64 * 1024 };

void chunk_file_begin(struct chunk_file *file, int fd)
{
	*file = (struct chunk_file){.fd = fd,
				    .size = lseek(fd, 0, SEEK_END),
				    .decompressor = checked(ZSTD_createDCtx()),
				    .ahead.decompressor = checked(ZSTD_createDCtx())};
}

static unsigned char *take_ahead(struct chunk_file *file)
{
	if (file->ahead.at)
		pthread_join(file->ahead.thread, NULL);
	file->ahead.at = 0;
	return TAKE(file->ahead.plain);
}

void chunk_file_free(struct chunk_file *file)
{
	free(take_ahead(file));
	ZSTD_freeDCtx(file->decompressor);
	ZSTD_freeDCtx(file->ahead.decompressor);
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

static unsigned char *decompress(int fd, ZSTD_DCtx *decompressor, off_t at,
				 const struct chunk_header *header)
{
	char *stored CLEANUP(free) = allocate(header->stored_bytes, 1);
	unsigned char *plain CLEANUP(free) =
		allocate(header->plain_bytes + 2 * MAX_VARINT_BYTES, 1);

	if (pread(fd, stored, header->stored_bytes, at + (off_t)sizeof(*header)) !=
		    header->stored_bytes ||
	    ZSTD_decompressDCtx(decompressor, plain, header->plain_bytes, stored,
				header->stored_bytes) != header->plain_bytes)
		return NULL;
	return TAKE(plain);
}

unsigned char *chunk_file_read(struct chunk_file *file, off_t at, struct chunk_header *header)
{
	if (file->ahead.at == at) {
		*header = file->ahead.header;
		return take_ahead(file);
	}
	return chunk_file_header(file, at, header)
		       ? decompress(file->fd, file->decompressor, at, header)
		       : NULL;
}

static void *decompress_ahead(void *context)
{
	struct chunk_file *file = context;

	file->ahead.plain =
		decompress(file->fd, file->ahead.decompressor, file->ahead.at, &file->ahead.header);
	return NULL;
}

void chunk_file_read_ahead(struct chunk_file *file, off_t at)
{
	if (file->ahead.at || !chunk_file_header(file, at, &file->ahead.header) ||
	    file->ahead.header.plain_bytes < LEAST_BYTES_TO_READ_AHEAD)
		return;
	file->ahead.at = at;
	if (pthread_create(&file->ahead.thread, NULL, decompress_ahead, file) != 0)
		file->ahead.at = 0;
}
