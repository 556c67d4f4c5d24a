/* The names by which a function can be asked for, and those that it shares its code with. */
#pragma once

#include "elf/symbols.h"

/* A new string that tells apart instances which demangle alike. */
char *instance_name(struct symbol *symbol);

/* Whether `list --functions -v` or `nm`, with or without -C, prints the symbol so. */
bool is_spelt_as(struct symbol *symbol, const char *text);

/* Whether two names of one address are likely to be one function in the source. */
bool is_alias(const char *name, const char *other);
