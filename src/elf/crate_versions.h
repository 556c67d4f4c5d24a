/* The crates of which a program has several versions. Their functions have the same paths. */
#pragma once

#include "elf/debug_info.h"

/* All zeros is one that has not read the units yet. */
struct crate_versions {
	bool is_read;
	struct name_table crates;
	struct name_table folders;
	/* Those that were handed out. */
	struct name_table names;
};

/* By the name alone, which is quick. */
bool may_have_versions(struct crate_versions *versions, struct debug_info *info, const char *name);
/* "rand::random@rand-0.8.5" if the file at the whole `path` is of such a crate, or else `name`. */
const char *name_with_version(struct crate_versions *versions, const char *name, const char *path);
void crate_versions_free(struct crate_versions *versions);
