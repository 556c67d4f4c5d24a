/* Times an executable's calls of the functions that it imports, where it makes them. */
#pragma once

#include "plan/span_set.h"

#define IMPORT_PREFIX "import:"

/* For the patterns that begin so. `messages` may be NULL. */
void hook_imports_of(struct span_set *spans, struct hooked_file *file, struct messages *messages);
