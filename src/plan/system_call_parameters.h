/* The parameters of the system calls that programs make most, by name and type. */
#pragma once

#include "values/compiler.h"

/* Appends them to the scope's. `file` is its path, or else the file behind its descriptor. */
void list_system_call_parameters(const char *call, struct value_scope *scope);
