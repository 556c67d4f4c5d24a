/*
 * A source file that debug information names. A hostile program may name any file, and output gets
 * passed on, so only what is named like source code is read, after all links have been followed.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/lines.h"
#include "base/user.h"

enum { MAX_SOURCE_MB = 32 };

/* All zeros is one with no lines. */
struct source_file {
	/* Where it was read, or NULL. Then the obstacle says why not. */
	char *path;
	const char *obstacle;
	int64_t modified_ns;
	struct lines lines;
	/* Where each line begins in the text. */
	VEC(uint32_t) starts;
};

/* At that very path, with the rights of `reader`. */
void source_file_read(struct source_file *file, const char *path,
		      const struct invoking_user *reader);
/* At the longest end of the path that one of the directories has. False if none has any. */
bool source_file_find(struct source_file *file, const char *path, const string_list *directories);
void source_file_free(struct source_file *file);

/* Since 1970. */
int64_t modified_ns_of(const struct stat *status);

/* From 1 up. NULL if it has no such line. */
const char *source_file_line(const struct source_file *file, uint64_t number);
/* A new string, safe on a terminal, with spaces for tabs and none at its end. It may be cut. */
char *source_line_printable(const char *line);
