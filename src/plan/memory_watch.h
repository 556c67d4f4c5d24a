/* Hooks at the system calls that take memory away, for the sake of hits that follow pointers. */
#pragma once

#include "plan/span_set.h"

/* Of a run that has found no spans yet, whether they might. */
bool may_follow_pointers(const struct span_set *spans);
/* Does nothing unless the table `watches_memory`. */
void watch_memory_calls(struct hook_table *table);
bool has_memory_watch(const struct hooked_file *file);
