/* A function's entry or return as a probe, for --start and --end. */
#pragma once

#include "plan/span_set.h"

/* Returns why the function that starts there cannot be one, or NULL. */
const char *hook_function_point(struct hooked_file *file, uint64_t start, uint32_t span,
				struct function_use use);
