/*
 * Flags for rustc that keep functions with equal code apart, after the user's own. Cargo has no
 * stable way to print those or to add to them. But it passes them when it asks rustc about a
 * target, so rust_perf wraps rustc for that query.
 */
#pragma once

#include "base/error.h"

/* The descriptor to which the wrapper writes them, as for CARGO_ENCODED_RUSTFLAGS. */
#define FLAGS_FD_VARIABLE "RUST_PERF_RUSTFLAGS_FD"
#define NO_MERGING_FLAG "-Cllvm-args=-opt-disable=mergefunc"

/* These return only if rustc cannot be run. */
int wrap_rustc(int argc, char **argv, int flags_fd, struct error *err);
int become_rustc(char **argv, struct error *err);
