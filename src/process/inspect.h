/* Finds the files with probes that a process runs, and reports those that cannot be read. */
#pragma once

#include "process/target.h"

/* NULL if it has none, or if that cannot be read. */
struct binary *inspect_executable(struct target *target, struct process *process);
/* Reads the files of its mappings, unless those are as they were at the last look. */
void inspect_mappings(struct target *target, struct process *process);

/* Passes over NULL, and a file with no sites. */
void process_add_binary(struct process *process, struct binary *binary);
void process_inherit_files(struct process *child, const struct process *parent);
/* Drops those that were retired, and returns whether there were any. */
bool process_drop_retired_files(struct process *process);
void process_forget_files(struct process *process);
