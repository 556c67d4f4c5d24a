/* A uprobe inside another tracer's jump would crash the program, and a jump over a uprobe miss it.
 */
#pragma once

#include "engine/kernel/file_probes.h"

uint64_t uprobe_offset(const struct hooked_file *file, const struct hook_action *action);

/* Marks the groups, from the first on, that have such a place in any process of the target. */
void find_foreign_patches(const struct target *target, const struct hooked_file *file,
			  size_t first_group, struct int_map *groups);
/* For a process that came later. */
int check_for_foreign_patches(const struct file_probes *probes, const struct binary *binary,
			      pid_t pid, struct error *err);

/* The engine that has some of the table's places already. Only the same one can share them. */
enum earlier_tracer { NO_EARLIER_TRACER, EARLIER_IN_KERNEL, EARLIER_IN_PROCESS };
enum earlier_tracer find_earlier_tracer(const struct target *target,
					const struct hook_table *table);
