/* Finds where calls end that leave their function by a jump through a pointer, or to a library. */
#pragma once

#include "plan/hook_table.h"

/* For all that is new in the table. `is_launched` runs may be too short to learn anything. */
void follow_tail_calls(struct hook_table *table, bool is_launched);
/* For a place that a timed call was seen to return to. It must follow a call. */
void hook_caller(struct hooked_file *file, enum action action, uint64_t return_address);
