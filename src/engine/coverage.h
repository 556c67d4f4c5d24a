/* Keeps uprobes attached to exactly the files and processes that the target has now. */
#pragma once

#include "engine/programs.h"

struct coverage;

/* The arguments must outlive it. Blocks SIGIO, by which the kernel warns of a file's writer. */
struct coverage *coverage_new(struct programs *programs, struct target *target,
			      struct span_set *spans, const struct query *query);
/* Detaches everything, and waits until that is done. */
void coverage_free(struct coverage *coverage);

/* Readable when coverage_update is urgent. */
int coverage_fd(const struct coverage *coverage);

/*
 * Attaches what is new, and detaches what is gone. Once the run `is_live`, a file that cannot be
 * attached is a warning and not a failure.
 */
int coverage_update(struct coverage *coverage, bool is_live, struct error *err);
