/* Where a function leaves its result. The debug information gives only the type. */
#pragma once

#include "values/pieces.h"
#include "values/types.h"

/* `is_of_rust` if it has Rust's own calling convention. It is missing for a type that has none. */
struct location result_location(struct debug_info *info, Dwarf_Die type, bool is_of_rust);
/*
 * Whether Rust's scalars might be packed, or lie in memory. The debug information does not tell of
 * `extern "C"`, nor of a `repr(C)` struct with one field, and either has that effect.
 */
bool may_lie_elsewhere(struct debug_info *info, Dwarf_Die type);
/* Whether a caller passes the address of such an argument. */
bool is_passed_indirectly(struct debug_info *info, Dwarf_Die type);
/* Whether the compiler may have changed the function to return less, which no caller then reads. */
bool may_lack_result(Dwarf_Die *function, const char *symbol);
