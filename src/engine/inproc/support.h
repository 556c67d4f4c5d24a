/* Which programs the in-process engine can get into, and by which way. */
#pragma once

#include "engine/engine.h"

/* As `struct engine_kind` has it. */
int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err);

/* Fails if the program gains any. `path` is the one by which we can reach it. */
int check_privileges(const char *name, const char *path, const struct invoking_user *user,
		     struct error *err);

enum way_in { NO_WAY_IN, WAY_PRELOADED, WAY_INJECTED };

/* `file` may be NULL. */
enum way_in way_into_file(const struct elf_file *file);
enum way_in way_into_program(const char *path);
/* For one with no way in. */
int fail_without_libc(const char *path, struct error *err);
