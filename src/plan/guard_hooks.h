/* Puts hooks at the system calls by which a program may enter a sandbox, or call vfork. */
#pragma once

#include "plan/hook_table.h"

/* Does nothing the second time. Each call's hooks are a group. */
void hook_system_calls(struct hooked_file *file, bool wants_execs);
