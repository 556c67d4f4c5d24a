/* The types of an import, from the declaration that its caller's debug information may have. */
#pragma once

#include "values/compiler.h"

/*
 * Sets the scope's function, and at a start lists its parameters, as far as they are integers and
 * pointers in registers. A declaration has no names, so they go by their numbers.
 */
void open_declaration(struct value_scope *scope, const char *name, bool is_at_end);
