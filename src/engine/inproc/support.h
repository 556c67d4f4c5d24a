/* What of a plan the in-process engine can do. */
#pragma once

#include "engine/engine.h"
#include "plan/site_plan.h"

/* Fails with the reason if this engine cannot time the target's spans. */
int inproc_check(const struct target *target, const struct span_set *spans,
		 const struct engine_options *options, struct error *err);

/* The first site that the agent cannot take, or NULL. Our macros make none such. */
const struct site *find_foreign_site(const site_plan *plan);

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
