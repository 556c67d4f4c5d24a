/*
 * Chooses the packages that must be built apart for the functions of -f: those that define them.
 * A program that was built tells which those are. The choice is saved, so that the next run with
 * the same options needs no such build first.
 */
#pragma once

#include "run/built_crates.h"

struct chosen_package {
	char *name;
	string_list patterns;
};

/* All zeros is an empty one. */
typedef VEC(struct chosen_package) package_choice;

struct built_program {
	const char *path;
	const built_crates *crates;
	/* What it was built for. */
	const string_list *patterns;
	bool needs_values;
};

/* Adds what the program shows to be missing. Returns whether it must be built again. */
bool package_choice_extend(package_choice *choice, const struct built_program *program);

/* NULL if it is not chosen. */
struct chosen_package *package_choice_find(const package_choice *choice, const char *package);
void package_choice_load(package_choice *choice, const char *path);
/* Leaves out the packages that the build no longer has. A failure only costs the next run time. */
void package_choice_save(const package_choice *choice, const built_crates *crates,
			 const char *path);
void package_choice_free(package_choice *choice);
