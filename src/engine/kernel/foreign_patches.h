/* Finds where the in-process engine of another rust_perf has patched a process. */
#pragma once

#include "engine/kernel/file_probes.h"

/* Fails if a breakpoint at one of the probes would land in such a patch's jump, and break it. */
int check_for_foreign_patches(const struct file_probes *probes, const struct binary *binary,
			      pid_t pid, struct error *err);
