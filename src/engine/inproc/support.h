/* What of a plan the in-process engine can do. */
#pragma once

#include "engine/engine.h"

#define INPROC_FACTS                                                     \
	{                                                                \
		INPROC_ENGINE, .usual_floor_ns = 20, .usual_pair_ns = 40 \
	}

/* As `struct engine_kind` has it. */
int inproc_check_run(const struct target *target, const struct engine_options *options,
		     struct error *err);

struct program_file {
	const char *name;
	/* By which we can reach it. */
	const char *path;
	bool is_elf;
	const char *interpreter;
};

/* Fails with the reason if the agent would not start in the program. */
int check_takes_agent(const struct program_file *program, const struct invoking_user *user,
		      struct error *err);
