/*
 * What a crate's build has kept out of line, with all that its dependencies' have. It lies in a
 * file beside the crate's own, where the builds of dependents find it, and at last rust_perf.
 */
#pragma once

#include "base/messages.h"
#include "base/name_table.h"

#define KEPT_FILE_SUFFIX ".kept"

enum kept_list {
	/* The environment variables that hold the patterns. */
	KEPT_VARIABLES,
	/* The rest have short names of functions. */
	KEPT_OUT_OF_LINE,
	/* A glob matches them, but they have no call and no loop. */
	KEPT_LEFT_OUT,
	KEPT_RECURSIVE,
	KEPT_LIST_COUNT,
};

/* All zeros is an empty one. */
struct kept_functions {
	struct name_table lists[KEPT_LIST_COUNT];
};

static inline bool kept_list_has(const struct kept_functions *kept, enum kept_list list,
				 const char *name)
{
	return name_table_find(&kept->lists[list], name) != NO_NAME;
}

/* Adds what the file has, if there is one. */
void kept_functions_read(struct kept_functions *kept, const char *path);
/* The same for an executable, by any of the paths that Cargo gives it. */
void kept_functions_read_for(struct kept_functions *kept, const char *executable);
int kept_functions_write(const struct kept_functions *kept, const char *path, struct error *err);
void kept_functions_tell(const struct kept_functions *kept, struct messages *messages);
void kept_functions_free(struct kept_functions *kept);
