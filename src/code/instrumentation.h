/* Whether a file tells of its calls, and where each of its functions keeps its return address. */
#pragma once

#include "core/call_plan.h"
#include "elf/symbols.h"

typedef VEC(struct code_range) code_range_list;

/* Whether it imports mcount, __fentry__ or the hooks of -finstrument-functions. */
bool is_instrumented(const struct elf_file *file);

/*
 * Appends, in order, the calls of mcount at which the return address is not just above the saved
 * frame pointer. Those where it cannot be found at all get MARK_SKIP.
 */
void find_unusual_frames(const struct elf_file *file, const symbol_table *symbols,
			 code_range_list *frames);
