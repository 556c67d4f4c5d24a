/* Hooks on what the agent must know of, such as seccomp and exec, and on the search for unwind
 * rules. */
#pragma once

#include "agent/preload/imports.h"

import_chooser choose_libc_hook;

/* For the thunks of stub.h. */
extern void *real_exec_functions[] __attribute__((visibility("hidden")));
void before_exec(uint32_t number, const uintptr_t *saved);
