/* Finds the entries of the allocators in a file, for --allocations. */
#pragma once

#include "base/messages.h"
#include "plan/hook_table.h"

struct allocator_findings {
	/* A program has an allocator that is not patched, so any count may be too low. */
	bool is_any_hidden;
};

void hook_allocators(struct allocator_findings *findings, struct hooked_file *file,
		     struct messages *messages);
void report_hidden_allocator(struct allocator_findings *findings, struct messages *messages,
			     const char *path, const char *reason);
