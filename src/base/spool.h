/*
 * Streams that never wait for their reader. A thread writes for each pipe or terminal, so that the
 * run can go on answering a target that waits for us.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/memory.h"

/* A reader that falls further behind is taken for gone: writes fail with ENOBUFS. */
enum { MAX_BACKLOG_MB = 256 };

/* All zeros is a new one. */
struct spools {
	VEC(struct spool *) list;
	VEC(FILE *) streams;
	/* What `stderr` was, while it is replaced. */
	FILE *plain_stderr;
};

/*
 * A stream to use in the place of `file`, which must outlive it; a regular file needs none. With
 * `keeps_order`, a flush gives the reader a moment, so that the text comes before what a launched
 * command prints next.
 */
FILE *spools_wrap(struct spools *spools, FILE *file, bool keeps_order);
/* Does that for `stderr` itself. */
void spools_wrap_stderr(struct spools *spools);

size_t spools_backlog_bytes(const struct spools *spools);
/* Waits for the stream's reader to take all, and returns the errno of a failed write, or 0. */
int spools_drain(const struct spools *spools, FILE *file);
/* Waits for all readers, and closes the streams. */
void spools_free(struct spools *spools);
