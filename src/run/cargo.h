/* Builds a Cargo project, apart from the user's own builds, and asks Cargo how to run it. */
#pragma once

#include "run/cargo_runner.h"

/* As Cargo's options of the same names. NULL and false leave the choice to Cargo. */
struct cargo_request {
	const char *manifest_path;
	const char *package;
	const char *bin;
	const char *example;
	const char *bench;
	const char *test;
	const char *profile;
	const char *target;
	const char *target_directory;
	const char *jobs;
	string_list features;
	string_list settings;
	bool is_library;
	/* The unit tests of what is chosen, or else the only program of tests. */
	bool has_tests;
	bool has_all_features;
	bool has_no_default_features;
	bool is_release;
	bool is_locked;
	bool is_offline;
	bool is_frozen;
	bool is_quiet;
	/* The rest are no options of Cargo's. These patterns' functions are to stay out of line. */
	string_list functions;
	/* Parameters, variables or results are read by their names and types. */
	bool needs_values;
	/* They are read in some way, if only as arg0. */
	bool reads_values;
	/* The run also has probes or calls that those patterns do not name. */
	bool has_other_hooks;
};

bool cargo_request_is_empty(const struct cargo_request *request);
void cargo_request_free(struct cargo_request *request);

/* `arguments` may be NULL. Cargo's own messages go to standard error. */
int cargo_build(const struct cargo_request *request, char **arguments,
		const struct invoking_user *user, struct cargo_run *run, struct error *err);
