/* Symbols as people write them. */
#pragma once

/* A new string: Rust without hashes, C++ without parameters, and anything else as it is. */
char *demangle(const char *symbol);

/* A new string without generic arguments, in which `<T as Trait>::f` has become `T::f`. */
char *plain_name(const char *name);
/* The same for a name in a recording, which keeps a label or a mark in brackets as it is. */
char *short_name(const char *name);
/* Of a plain name: what follows a leading `&`, `&mut`, `*const` or `dyn`. */
const char *without_reference(const char *plain);
/* As `nm -C` prints it. */
char *demangle_with_parameters(const char *symbol);
/* The function that has a Rust closure or `async` body, as a new string; NULL for any other name.
 */
char *closure_owner(const char *name);
