/* Which of Rust's types rustc passes as one or two scalars. The debug information does not say. */
#pragma once

#include "values/types.h"

/* It takes no struct for `repr(C)`. */
bool is_rust_scalars(Dwarf_Die type);
