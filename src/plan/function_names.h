/* The names by which a function can be asked for, and those that it shares its code with. */
#pragma once

#include "elf/symbols.h"

/* These return new strings. gcc's specialised copies go by the name of their function. */
char *function_name(const char *raw_symbol);
/* Tells apart instances that demangle alike. */
char *instance_name(struct symbol *symbol);

/* If gcc split this off another function to inline the rest, that one's name. Else NULL. */
char *function_of_part(const char *raw_symbol);

/* Whether `list --functions -v` or `nm`, with or without -C, prints the symbol so. */
bool is_spelt_as(struct symbol *symbol, const char *text);

/* Whether two names of one address are likely to be one function in the source. */
bool is_alias(const char *name, const char *other);
