/*
 * rust_perf as the wrapper of rustc, in a build that keeps functions out of line. It takes nothing
 * that stable Rust lacks.
 *
 * 1. A package that defines such a function has a variable with its patterns, and a mark in its
 *    profile, for which Cargo builds it and its dependents apart from their plain builds. Other
 *    crates go straight to rustc.
 * 2. rustc inlines small functions itself, before LLVM sees them, but not in an incremental build.
 * 3. A first run of rustc writes the crate's IR, unoptimised. Only that has every instance of every
 *    function: debug information has none of which nothing is left.
 * 4. The second run is Cargo's own, with attributes that LLVM forces on the chosen symbols.
 * 5. The variable goes into the crate's dep-info, so Cargo builds it again when that changes.
 */
#pragma once

#include "base/error.h"

/* Set while we wrap a build. It holds the user's own wrapper, or nothing. */
#define INNER_WRAPPER_VARIABLE "RUST_PERF_INNER_WRAPPER"
/* The mark is this value of `strip`. The wrapper takes it out again. */
#define MARKING_STRIP "debuginfo"

/* A new string: the NAME=VALUE that tells the wrapper what to keep in a package. */
char *wrapper_setting(const char *package, const string_list *patterns, bool needs_values);

/* `argv` is rustc's command. Returns its exit status, or -1. */
int wrap_compilation(char **argv, struct error *err);
