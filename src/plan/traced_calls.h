/* Chooses the functions whose calls a recording takes. */
#pragma once

#include "base/messages.h"
#include "plan/hook_table.h"

/* Whether it was built to call mcount, __fentry__ or the hooks of -finstrument-functions. */
bool is_instrumented(const struct elf_file *file);

/* Those that call one of these. */
void trace_instrumented(struct hook_table *table, struct hooked_file *file,
			struct messages *messages);
/* With a symbol or not. */
void trace_all_functions(struct hook_table *table, struct hooked_file *file,
			 struct messages *messages);
