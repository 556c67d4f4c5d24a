/* The file that `record` or `sample` writes, and the notes that both put in it. */
#pragma once

#include "base/output.h"
#include "session/session.h"

/* All zeros is a new one. */
struct recording_file {
	struct output *output;
	struct spools spools;
};

/* Keeps an old one as PATH.old. `path` may be NULL. The stream never waits for its reader. */
FILE *recording_file_open(struct recording_file *file, const char *path,
			  const struct target *target, struct error *err);
/* Waits for that reader. Call it when no target waits for us. */
int recording_file_drain(struct recording_file *file, struct error *err);
void recording_file_free(struct recording_file *file);
int fail_to_write_recording(int cause, struct error *err);

/* `filters` are as options, or "none". */
json_t *start_note_new(const struct session *session, const char *filters);
json_t *end_note_new(const struct session *session);
/* Empties the messages' new gaps into the recording. */
void note_gaps(struct trace_writer *writer, struct messages *messages);
