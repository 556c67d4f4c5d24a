#include "base/progress.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"

void progress_begin(struct progress *progress)
{
	progress->due_ns = isatty(STDERR_FILENO) ? monotonic_ns() + 500 * NS_PER_MS : 0;
}

void progress_add(struct progress *progress, uint64_t amount)
{
	progress->done += amount;
	if (!progress->due_ns || !progress->total || monotonic_ns() < progress->due_ns)
		return;
	fprintf(stderr, "\rreading: %3.0f%%",
		MIN(100 * (double)progress->done / (double)progress->total, 100));
	progress->due_ns = monotonic_ns() + 100 * NS_PER_MS;
	progress->is_shown = true;
}

void progress_end(struct progress *progress)
{
	if (progress->is_shown)
		fputs("\r             \r", stderr);
	progress->is_shown = false;
	progress->due_ns = 0;
}
