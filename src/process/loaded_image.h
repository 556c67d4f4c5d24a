/*
 * Makes an ELF file of what a process has loaded of a library that can no longer be opened: its
 * code, unwind table, exported symbols and build id. It takes the right to ptrace.
 */
#pragma once

#include "process/maps.h"

/* `mapping` is any of the library's. Returns a descriptor, or -1. */
int open_loaded_image(pid_t pid, const struct mapping *mapping);
/* The same by the address of its ELF header. */
int open_image_at(pid_t pid, uint64_t header);
