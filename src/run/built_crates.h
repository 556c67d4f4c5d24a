/* The crates of a build, as Cargo's messages in JSON tell of them. */
#pragma once

#include <stdio.h>

#include "base/json.h"

struct built_crate {
	/* As Cargo names its target, and as paths in Rust do. */
	char *target;
	char *name;
	char *package;
	/* Its first source file. */
	char *root_path;
	/* NULL for a library. */
	char *executable;
	/* It is from no registry and no repository. */
	bool is_local;
	bool is_optimised;
};

typedef VEC(struct built_crate) built_crates;

/* Replaces the list. It leaves out build scripts and macros, and passes over all other lines. */
void built_crates_read(built_crates *crates, FILE *messages);
void built_crates_free(built_crates *crates);

/* "" if the object has no such text. */
const char *text_at(const json_t *object, const char *key);
bool has_text(const json_t *array, const char *text);
