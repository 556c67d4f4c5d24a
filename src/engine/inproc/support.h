/* Which programs the in-process engine can get into, and by which way. */
#pragma once

#include "engine/engine.h"

/* As `struct engine_kind` has it. */
int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err);

/* Fails if the program gains any. `path` is the one by which we can reach it. */
int check_privileges(const char *name, const char *path, const struct invoking_user *user,
		     struct error *err);
/* Whether it would obey LD_PRELOAD. */
bool file_takes_agent(const struct elf_file *file);
bool process_takes_agent(pid_t pid);
