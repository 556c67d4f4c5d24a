/*
 * rust_perf as Cargo's runner. It runs nothing there, but reports how the program was to be run, so
 * that the rust_perf which called Cargo can launch it in just that way, with its own privileges.
 */
#pragma once

#include <stdio.h>

#include "process/launch.h"
#include "run/kept_functions.h"

/* The first argument of the runner. The program and its arguments follow. */
#define RUNNER_WORD "--as-runner"

/* All zeros is an empty one. */
struct cargo_run {
	/* Both end with NULL. */
	string_list words;
	string_list environment;
	char *directory;
	struct kept_functions kept;
};

void print_cargo_run(FILE *out, char **argv);
/* Reads the next one. False, with `run` empty, if there is no whole one. */
bool cargo_run_read(struct cargo_run *run, FILE *in);
/* Gives a variable the value that it has for us, or none. */
void cargo_run_restore(struct cargo_run *run, const char *setting);
/* `run` must outlive `launch`. */
void cargo_run_apply(const struct cargo_run *run, struct launch_options *launch);
void cargo_run_free(struct cargo_run *run);
