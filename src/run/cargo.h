/* Builds a Cargo project, and asks Cargo which executable came of it. */
#pragma once

#include "base/error.h"
#include "base/user.h"

enum cargo_purpose {
	/* Every call tells of itself. Built apart, so that the usual build stays. */
	CARGO_FOR_CALLS,
	/* With line tables. */
	CARGO_FOR_LINES,
};

/* As Cargo's options of the same names. NULL and false leave the choice to Cargo. */
struct cargo_request {
	const char *manifest_path;
	const char *package;
	const char *bin;
	const char *example;
	const char *bench;
	const char *test;
	const char *profile;
	string_list features;
	bool has_all_features;
	bool has_no_default_features;
	bool is_release;
};

/* The executable's path as a new string. Cargo's own messages go to standard error. */
char *cargo_build(const struct cargo_request *request, enum cargo_purpose purpose,
		  const struct invoking_user *user, struct error *err);
