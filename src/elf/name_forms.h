/* The forms of a demangled name. What is not `const` is a new string. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* gcc moves the bulk of a function to such a copy, and inlines the rest. */
#define PART_MARK ".part."

/* Without generic arguments. A label or a mark in square brackets stays as it is. */
char *short_name(const char *name);
/* The same, in which `<T as Trait>::f` has become `T::f`. */
char *plain_name(const char *name);
/* Of a short name: `Trait::f`, or NULL if it is no method of a trait. */
char *trait_form(const char *brief);
/* `Type::f` for `<Type>::f`, which only Rust's v0 mangling writes; else NULL. */
char *without_type_brackets(const char *name);
/* Without each tag such as `[abi:cxx11]`; NULL if it has none. */
char *without_abi_tags(const char *name);
/* With each `{closure#N}` as `{{closure}}`, or each of those as the first; NULL if it has none. */
char *with_closures_as(const char *name, bool are_numbered);
/* The function that has a Rust closure or `async` body; NULL for any other name. */
char *closure_owner(const char *name);

/* Of a plain name: what follows a leading `&`, `&mut`, `*const` or `dyn`. */
const char *without_reference(const char *plain);
/* Up to the parameters or the `@` that tell it from its namesakes. */
size_t unqualified_length(const char *name);
/* ".part.0", or "". */
const char *part_suffix(const char *name);
/* A hash of its last part, without arguments. All closures have one. */
uint64_t name_stem(const char *name);

/* The `>` for a `<`, or the end of the text. */
const char *closing_bracket(const char *opening);
/* The " as " that belongs to a `<`, or NULL. */
const char *trait_mark(const char *opening);
