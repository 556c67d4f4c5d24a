/* The spans of -b syscall:NAME, and their hooks. */
#pragma once

#include "core/system_call_table.h"
#include "plan/span_set.h"

/* Adds those that the pattern of -b matches. Returns whether there are any. */
bool select_system_calls(struct span_set *spans, const char *pattern);
/* For a pattern that has matched none. */
bool is_misspelt_system_call(const char *pattern);
int fail_unknown_system_call(const char *pattern, struct error *err);
/* Call it once for each file, when the spans are known. */
void hook_system_call_spans(struct span_set *spans, struct hooked_file *file);
/* Without those that are shed. */
void publish_system_calls(const struct span_set *spans, struct system_call_table *table);
