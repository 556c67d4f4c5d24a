/* The code that a thread has on its stack while it is inside a span, for the spans that have such.
 */
#pragma once

#include "plan/span_set.h"

/* For the spans from `first` on. */
void find_span_code(struct hooked_file *file, struct span_set *spans, size_t first);

/* Equal for all copies of a file. Where two files share one, a span only seems to have more code.
 */
uint64_t code_file_id(const struct elf_file *file);
/* Whether each of its calls lies within one call of a function. */
bool span_is_scoped(const struct span *span);
/* For such a span. `address` is as the file is linked. */
bool span_code_holds(const struct span *span, uint64_t file_id, uint64_t address);
