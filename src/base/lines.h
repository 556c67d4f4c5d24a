/* A text file as lines, with any line ends. It is UTF-8, or UTF-16 with a byte order mark. */
#pragma once

#include <stdio.h>

#include "base/error.h"

enum { MAX_TEXT_FILE_MB = 2048, MAX_LINE_MB = 1 };

struct lines {
	char *text;
	char *next;
	char *end;
	size_t capacity;
	/* The line that lines_next gave last. It may be changed in place. */
	char *current;
	size_t number;
	/* It is the last one, and has no line end. */
	bool is_unended;
	/* While it is open, `text` is a window on it. */
	FILE *file;
	int read_errno;
	bool met_long_line;
};

/* "-" is standard input. */
int lines_read(struct lines *lines, const char *path, struct error *err);
/* The same for a file that must be a regular one. */
int lines_read_regular(struct lines *lines, const char *path, struct error *err);
/* As lines_read, but JSON lines have no limit of size, and each lasts only until the next. */
int lines_stream_if_json(struct lines *lines, const char *path, struct error *err);
/* NULL at the end. */
char *lines_next(struct lines *lines);
/* Fails if a streamed file could not be read to its end. */
int lines_check_end(const struct lines *lines, const char *path, struct error *err);
void lines_free(struct lines *lines);
