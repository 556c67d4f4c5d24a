/*
 * The function that a summary names for a sample. The standard library's code counts as its
 * caller's, and so does a package's code that is inlined. A real call of a package or of a system
 * library keeps its own time.
 */
#pragma once

#include "trace/frame_table.h"

/* Set the first two, and the rest to zero. */
struct own_functions {
	const struct frame_table *table;
	const struct name_table *names;
	/* Each is found on first use: by frame, and by the text of a source file. */
	VEC(struct frame_owner) owners;
	VEC(uint32_t) origins;
	struct name_table packages;
};

/* Returns a name. `frames` has at least one, outermost first. */
uint32_t own_function_of(struct own_functions *own, const uint32_t *frames, size_t count);
void own_functions_free(struct own_functions *own);
