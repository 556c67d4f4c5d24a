/* The options that choose what Cargo builds. */
#pragma once

#include "cmd/run_options.h"
#include "run/cargo.h"

/* For a struct cargo_request. */
extern const struct option_spec cargo_option_specs[];

bool cargo_request_is_empty(const struct cargo_request *request);

/* The command of --cargo. All zeros is an empty one. */
struct built_command {
	bool is_wanted;
	struct cargo_request request;
	/* The program and its arguments, ending with NULL. */
	string_list words;
};

/* If it is wanted: builds the program, and makes it the line's command. */
int built_command_settle(struct built_command *command, enum cargo_purpose purpose,
			 struct run_options *run, struct command_line *line, struct error *err);
void built_command_free(struct built_command *command);
