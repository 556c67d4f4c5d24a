/* Symbols as people write them. What is not `const` is a new string. */
#pragma once

#include "elf/name_forms.h"

enum mangling { NOT_MANGLED, CPLUSPLUS, RUST_LEGACY, RUST_V0 };

enum mangling mangling_of(const char *symbol);

/*
 * Rust without hashes and with one form for both manglings, C++ without parameters, and anything
 * else as it is. A copy that the compiler has specialised or renamed gets the name of its function.
 */
char *demangle(const char *symbol);
/* As `nm -C` prints it. */
char *demangle_with_parameters(const char *symbol);
/* "(int, char)" or "() const" for a C++ function, or NULL. */
char *parameters_of(const char *symbol);

/* "h" and 16 digits, or "" if it is not Rust's legacy mangling. */
const char *legacy_hash(const char *symbol);
/* What the compiler appended to a copy, such as ".isra.0", or "". */
const char *copy_suffix(const char *symbol);
/* The part of that by which LTO keeps the static functions of several files apart, or "". */
char *renaming_suffix(const char *symbol);
/* A hash that is quick to get, and equal for all symbols that demangle alike. */
uint64_t symbol_beginning(const char *symbol);
/* Whether C++ allows only one function with this symbol. */
bool is_unique_in_program(const char *symbol);
/* Equal for the methods of one `impl` block, and all their instances. `name` is the demangled one.
 */
uint64_t impl_block_of(const char *symbol, const char *name);
