/* The three streams of a measureme profile, and the strings in two of them. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/int_map.h"

enum measureme_stream { STREAM_EVENTS, STREAM_STRINGS, STREAM_INDEX, STREAM_COUNT };

enum { STREAM_HEADER_BYTES = 8, METADATA_STRING = 100000001, LABEL_SEPARATOR = 0x1e };

struct measureme_file {
	int fd;
	/* 4 in version 8, and 8 in version 9. */
	size_t id_bytes;
	bool is_cut;
	struct measureme_pages {
		VEC(struct measureme_page) list;
		uint64_t size;
	} streams[STREAM_COUNT];
	unsigned char *strings;
	/* A string id's address. */
	struct int_map addresses;
};

/* `fd` must be set. */
int measureme_file_open(struct measureme_file *file, const char *path, struct error *err);
void measureme_file_free(struct measureme_file *file);

bool measureme_read(const struct measureme_file *file, enum measureme_stream stream,
		    uint64_t offset, void *to, size_t size);

/* A little-endian id of the file's own size. */
uint64_t measureme_id(const struct measureme_file *file, const unsigned char *bytes);

/* Writes the string up to its first argument, cut to `size` with the NUL. */
void measureme_label(const struct measureme_file *file, uint64_t id, char *to, size_t size);
