/* Where results go: standard output, or a file that keeps its old content until there are some. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/spool.h"
#include "base/user.h"

struct output {
	FILE *file;
	/* NULL for standard output. */
	char *path;
	bool was_created;
	bool has_begun;
};

/* True of NULL, "-" and /dev/stdout. */
bool names_standard_output(const char *path);

/* Never follows a symlink that another user made. */
struct output *output_open(const char *path, const struct invoking_user *user, struct error *err);
/* The same, but an existing regular file is first renamed to PATH.old. */
struct output *output_open_keeping_old(const char *path, const struct invoking_user *user,
				       struct error *err);

/* Makes a directory for outputs. One that exists must be empty. */
int output_make_directory(const char *path, const struct invoking_user *user, struct error *err);

/* Empties the file. Call it before the first write. */
void output_begin(struct output *output);
/* Reports whether everything so far was written. */
int output_flush(struct output *output, struct error *err);
/* The same for a stream of spools_wrap, which at the end must be drained too. */
int output_flush_stream(const struct output *output, FILE *stream, struct error *err);
int output_drain(const struct output *output, const struct spools *spools, struct error *err);
/* Removes a file that was created and never begun. */
void output_free(struct output *output);
DEFINE_CLEANUP(struct output, output_free)

int flush_standard_output(struct error *err);
