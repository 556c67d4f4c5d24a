/* The frames that the source has at one address: a function, and the calls that are inlined there.
 */
#pragma once

#include "elf/namesakes.h"

typedef VEC(struct source_frame {
	/* The list does not own it. */
	const char *name;
	/* Valid UTF-8, or NULL if it is not known. */
	char *file;
	uint32_t line;
}) source_frames;

/* A file may be named as the compiler was given it. */
enum path_form { PATHS_AS_GIVEN, WHOLE_PATHS };

/* Appends a frame for each call that is inlined at the address, and last one for `function`. */
void source_frames_at(struct namesakes *namesakes, uint64_t address, enum path_form form,
		      const char *function, source_frames *frames);
/* A new string: "name (file:line)", or only the name. */
char *source_frame_text(const struct source_frame *frame);
void source_frames_free(source_frames *frames);
