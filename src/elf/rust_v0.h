/* What Rust's v0 mangling knows of a method's `impl` block, and demanglers leave out. */
#pragma once

#include <stdint.h>

/*
 * A new string: the demangled `name`, which begins with `<`, in the form that legacy mangling gives
 * the function. Only the types of the instance are more.
 */
char *v0_as_legacy(const char *symbol, const char *name);
/* A hash of the block, or 0 if the function is in none. */
uint64_t v0_impl_block(const char *symbol);
