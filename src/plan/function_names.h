/* The names by which a function can be asked for, and those that it shares its code with. */
#pragma once

#include "elf/symbols.h"

/* A new string that tells apart instances of one name. */
char *instance_name(const struct symbol *symbol, const char *name);

/* Whether `list --functions -v` or `nm`, with or without -C, prints the symbol so. */
bool is_spelt_as(struct symbol *symbol, const char *text);

/* Whether two names of one address are likely to be one function in the source. */
bool is_alias(const char *name, const char *other);
