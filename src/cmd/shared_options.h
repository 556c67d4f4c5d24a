/* Options that several subcommands take. */
#pragma once

#include "cmd/options.h"

/* -n, -p, --children, --cgroup and --debug-dir, for a struct target_options. */
extern const struct option_spec process_option_specs[];
/* Units, --stat, --rate and --top, for a struct view_options. */
extern const struct option_spec figure_option_specs[];

struct target_options;

/* Fails if a target was chosen already. */
int choose_target(struct target_options *target, int kind, struct error *err);
/* For a line that has been parsed. */
int check_process_options(const struct target_options *target, const struct command_line *line,
			  struct error *err);
