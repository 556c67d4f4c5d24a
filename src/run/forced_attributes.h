/* Chooses the functions of one crate that stay out of line, and words that as flags for rustc. */
#pragma once

#include "run/asked_functions.h"
#include "run/kept_functions.h"
#include "run/llvm_functions.h"

/* Adds to `kept`, which has what the crate's dependencies have kept, and to `flags`. */
void force_attributes(struct llvm_module *module, const struct asked_functions *asked,
		      bool is_optimised, struct kept_functions *kept, string_list *flags);
