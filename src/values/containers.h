/* What the types of Rust's and C++'s standard libraries hold, and those that are laid out alike. */
#pragma once

#include "values/value.h"

/* False, with nothing changed, if it is none. It does not look inside a wrapper. */
bool value_as_sequence(struct value *value, struct sequence *sequence);

/* Goes one step inside an Option, a newtype, or a pointer of any kind. False if it is none. */
bool value_unwrap(struct value *value);
/* Whether the source treats the pointer as what it points at. */
bool is_reference(Dwarf_Die *type);
/* Whether its own fields are hidden behind those of what it holds. */
bool is_smart_pointer(Dwarf_Die *type);
bool is_option(Dwarf_Die *type);
