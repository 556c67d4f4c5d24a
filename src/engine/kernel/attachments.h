/* Keeps uprobes attached to exactly the files and processes that the target has now. */
#pragma once

#include "engine/engine.h"
#include "engine/kernel/attached_file.h"

struct attachments;

/* The arguments must outlive it. Blocks SIGIO, by which the kernel warns of a file's writer. */
struct attachments *attachments_new(struct programs *programs, struct target *target,
				    struct span_set *spans, const struct engine_options *options);
/* Detaches everything, and waits until that is done. */
void attachments_free(struct attachments *attachments);

/* Readable when attachments_update is urgent. */
int attachments_fd(const struct attachments *attachments);

/* Attaches what is new, and detaches what is gone. */
int attachments_update(struct attachments *attachments, enum attachments_phase phase,
		       struct error *err);

/* Reports the gaps of a process that now runs a copy of that code. */
void attachments_report_copy(const struct attachments *attachments, pid_t pid,
			     const struct copied_range *range);

/* Whether the last update retired files, whose processes want another look. */
bool attachments_has_retired_files(const struct attachments *attachments);
/* For the end of a run: reports what was never attached. */
void attachments_conclude(struct attachments *attachments);

/* Whether a file can be attached only in a process that is past its start-up. */
bool attachments_needs_start_up(const struct attachments *attachments);
/* Whether the last update left such a file waiting, in a process that has mapped it. */
bool attachments_is_waiting(const struct attachments *attachments);

/* Those that map a file whose probes are attached for them. */
size_t attachments_count_processes(const struct attachments *attachments);
