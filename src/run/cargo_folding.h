/*
 * Turns off a linker's folding of identical code, where the user's flags for rustc turn it on. It
 * cannot be off for all, as GNU ld knows no such option, and only what follows a flag overrides it.
 */
#pragma once

#include "base/json.h"
#include "base/text.h"

/* Adds Cargo's options and NAME=VALUE settings. `config` is what `cargo config get` prints, or
 * NULL. */
void undo_code_folding(const json_t *config, string_list *words, string_list *environment);
