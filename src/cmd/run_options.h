/* The options of every subcommand that traces: the target, its spans and the engine. */
#pragma once

#include "cmd/cargo_options.h"
#include "cmd/shared_options.h"
#include "engine/engine.h"

struct run_options {
	struct target_options target;
	struct span_request spans;
	struct allocator_findings allocators;
	struct engine_options engine;
	/* Each --where, as it was typed. */
	string_list conditions;
	/* 0 for no limit. */
	int64_t duration_ns;
	struct cargo_request cargo;
	/* What --cargo has built. */
	struct cargo_run built;
	bool uses_cargo;
	bool skips_samples;
	bool stays_root;
	bool is_verbose;
};

extern const struct option_spec target_option_specs[];
extern const struct option_spec cargo_flag_specs[];
extern const struct option_spec span_option_specs[];
extern const struct option_spec tracking_option_specs[];
extern const struct option_spec engine_option_specs[];

/* -b, for a struct span_request. */
int add_span_names(void *settings, const char *value, struct error *err);
/* -f, for a struct run_options. */
int add_timed_function(void *settings, const char *value, struct error *err);

/* The entries of a list of option groups. */
/* clang-format off */
#define RUN_OPTION_GROUPS(options)                            \
	{"Target", process_option_specs, &(options)->target}, \
	{NULL, target_option_specs, (options)},               \
	{NULL, cargo_flag_specs, (options)},                  \
	{UNLISTED, cargo_option_specs, &(options)->cargo},    \
	{"Spans", span_option_specs, (options)},              \
	{"Engine", engine_option_specs, (options)}
/* clang-format on */

/* Takes the command from a parsed line, and checks that there is one target. */
int run_options_settle(struct run_options *options, const struct command_line *line,
		       struct error *err);
/* With --cargo, builds the command. That takes long, so it comes after every check. */
int run_options_build(struct run_options *options, struct error *err);
void run_options_free(struct run_options *options);
