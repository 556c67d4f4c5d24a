/* Keeps uprobes attached to exactly the files and processes that the target has now. */
#pragma once

#include "engine/kernel/covered_file.h"

struct coverage;

/* The arguments must outlive it. Blocks SIGIO, by which the kernel warns of a file's writer. */
struct coverage *coverage_new(struct programs *programs, struct target *target,
			      struct span_set *spans, const struct query *query);
/* Detaches everything, and waits until that is done. */
void coverage_free(struct coverage *coverage);

/* Readable when coverage_update is urgent. */
int coverage_fd(const struct coverage *coverage);

/* Attaches what is new, and detaches what is gone. */
int coverage_update(struct coverage *coverage, enum coverage_phase phase, struct error *err);

/* Whether the last update retired files, whose processes want another look. */
bool coverage_has_retired_files(const struct coverage *coverage);
/* For the end of a run: reports what was never attached. */
void coverage_conclude(struct coverage *coverage);

/* Whether a file can be attached only in a process that is past its start-up. */
bool coverage_needs_start_up(const struct coverage *coverage);
/* Whether the last update left such a file waiting, in a process that has mapped it. */
bool coverage_is_waiting(const struct coverage *coverage);

/* Those that map a file whose probes are attached for them. */
size_t coverage_count_processes(const struct coverage *coverage);
