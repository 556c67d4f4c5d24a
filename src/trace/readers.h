/* The readers behind trace_open. Each returns a new trace that trace_free can free, even in
 * failure. */
#pragma once

#include "trace/trace.h"

struct trace_reader {
	/* The first bytes of its files, or NULL for a directory. */
	const char *magic;
	size_t trace_size;
	const struct trace_ops *ops;
	/* `trace` is zeroed memory of `trace_size`, which begins with the filled-in struct. It
	 * takes `fd`. */
	int (*open)(struct trace *trace, int fd, struct error *err);
};

extern const struct trace_reader recording_reader;
extern const struct trace_reader uftrace_reader;
extern const struct trace_reader measureme_reader;
