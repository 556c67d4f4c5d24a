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

/* None depends on the crate that has made this copy of the function. */
struct v0_hashes {
	/* Equal for all symbols that demangle alike. */
	uint64_t of_names;
	/* Of the numbers that tell crates and items of one name apart. Equal in every run. */
	uint64_t of_disambiguators;
	/* The same up to the function's own crate, and so of no generic argument. */
	uint64_t of_crate;
};

struct v0_hashes v0_hashes_of(const char *symbol);
