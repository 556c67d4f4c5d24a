#include "trace/measureme_file.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
	FIRST_PLACED_STRING = 100000003,
	STRING_END = 0xff,
	STRING_REFERENCE = 0xfe,
	MAX_REFERENCES = 256,
	MAX_STRINGS_MB = 4096,
	INDEX_ENTRIES_AT_ONCE = 4096,
};

struct measureme_page {
	uint64_t stream_offset;
	off_t file_offset;
	uint32_t size;
};

static void find_pages(struct measureme_file *file)
{
	off_t file_size = lseek(file->fd, 0, SEEK_END);
	off_t at = STREAM_HEADER_BYTES;
	unsigned char header[5];
	uint32_t size;

	while (!file->is_cut && pread(file->fd, header, sizeof(header), at) == sizeof(header) &&
	       header[0] < STREAM_COUNT) {
		struct measureme_pages *stream = &file->streams[header[0]];

		memcpy(&size, header + 1, sizeof(size));
		at += (off_t)sizeof(header);
		file->is_cut = size == 0 || size > file_size - at;
		size = (uint32_t)MIN(size, file_size - at);
		*VEC_ADD(stream->list) = (struct measureme_page){stream->size, at, size};
		stream->size += size;
		at += size;
	}
	file->is_cut |= at != file_size;
}

bool measureme_read(const struct measureme_file *file, enum measureme_stream stream,
		    uint64_t offset, void *to, size_t size)
{
	const struct measureme_pages *pages = &file->streams[stream];
	size_t index =
		VEC_LOWER_BOUND(page, pages->list, page->stream_offset + page->size <= offset);

	for (size_t done = 0; done < size; index++) {
		if (index == pages->list.count)
			return false;

		const struct measureme_page *page = &pages->list.items[index];
		uint64_t skipped = offset + done - page->stream_offset;
		size_t part = MIN(size - done, page->size - skipped);

		if (pread(file->fd, (char *)to + done, part, page->file_offset + (off_t)skipped) !=
		    (ssize_t)part)
			return false;
		done += part;
	}
	return true;
}

uint64_t measureme_id(const struct measureme_file *file, const unsigned char *bytes)
{
	uint64_t id = 0;

	memcpy(&id, bytes, file->id_bytes);
	return id;
}

static void read_index(struct measureme_file *file)
{
	unsigned char block[INDEX_ENTRIES_AT_ONCE * 2 * sizeof(uint64_t)];
	size_t entry_bytes = 2 * file->id_bytes;
	uint64_t end = file->streams[STREAM_INDEX].size;

	for (uint64_t at = STREAM_HEADER_BYTES; at < end; at += sizeof(block)) {
		size_t size = MIN(sizeof(block), end - at);

		if (!measureme_read(file, STREAM_INDEX, at, block, size))
			return;
		for (size_t i = 0; i + entry_bytes <= size; i += entry_bytes) {
			uint64_t address = measureme_id(file, block + i + file->id_bytes);

			if (address)
				*int_map_place(&file->addresses, measureme_id(file, block + i)) =
					address;
		}
	}
}

int measureme_file_open(struct measureme_file *file, const char *path, struct error *err)
{
	uint32_t version = 0;

	if (pread(file->fd, &version, sizeof(version), 4) == sizeof(version) && version != 8 &&
	    version != 9)
		return fail_with(
			err, "convert it with the measureme tools of its time",
			"cannot read %s: it is a measureme profile of version %u, and only 8 and 9 are known",
			path, version);
	file->id_bytes = version == 8 ? sizeof(uint32_t) : sizeof(uint64_t);
	find_pages(file);

	uint64_t size = file->streams[STREAM_STRINGS].size;

	if (file->streams[STREAM_EVENTS].size < STREAM_HEADER_BYTES)
		return fail_with(err, "profile it again, and let the program end by itself",
				 "cannot read %s: it is cut off before its first event", path);
	if ((size + file->streams[STREAM_INDEX].size) >> 20 >= MAX_STRINGS_MB)
		return fail_with(err, "profile with fewer kinds of event",
				 "cannot read %s: its strings are over the limit of %d MB", path,
				 MAX_STRINGS_MB);
	file->strings = allocate(size + 1 + sizeof(uint64_t), 1);
	measureme_read(file, STREAM_STRINGS, 0, file->strings, size);
	read_index(file);
	return 0;
}

void measureme_file_free(struct measureme_file *file)
{
	for (int stream = 0; stream < STREAM_COUNT; stream++)
		VEC_FREE(file->streams[stream].list);
	free(file->strings);
	int_map_free(&file->addresses);
	close(file->fd);
}

struct label_writer {
	char *at;
	char *end;
	int references_left;
};

static void write_string(const struct measureme_file *file, uint64_t id,
			 struct label_writer *writer)
{
	uint64_t size = file->streams[STREAM_STRINGS].size;
	uint64_t at = id < FIRST_PLACED_STRING ? int_map_get(&file->addresses, id)
					       : id - FIRST_PLACED_STRING;

	if (at == 0 || at >= size)
		for (const char *text = "<unknown>"; *text && writer->at < writer->end; text++)
			*writer->at++ = *text;
	for (; at > 0 && at < size && file->strings[at] != STRING_END && writer->at < writer->end;
	     at++) {
		if (file->strings[at] == LABEL_SEPARATOR ||
		    (file->strings[at] == STRING_REFERENCE && writer->references_left-- <= 0)) {
			writer->end = writer->at;
		} else if (file->strings[at] == STRING_REFERENCE) {
			write_string(file, measureme_id(file, file->strings + at + 1), writer);
			at += file->id_bytes;
		} else {
			*writer->at++ = (char)file->strings[at];
		}
	}
}

void measureme_label(const struct measureme_file *file, uint64_t id, char *to, size_t size)
{
	struct label_writer writer = {to, to + size - 1, MAX_REFERENCES};

	write_string(file, id, &writer);
	*writer.at = '\0';
}
