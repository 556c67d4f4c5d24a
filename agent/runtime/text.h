/* The few string functions that the agent needs. It may not call the program's. */
#pragma once

#include "core/portable.h"

size_t text_length(const char *text);
/* What follows the prefix, or NULL. */
const char *text_after(const char *text, const char *prefix);
bool text_equals(const char *text, const char *other);
bool text_contains(const char *text, const char *part);
bool bytes_equal(const void *bytes, const void *other, size_t size);
/* Returns the end of what it wrote. */
void *put_bytes(void *to, const void *from, size_t size);
