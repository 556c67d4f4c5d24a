/* A function's parameters and result, as its source would write them. */
#pragma once

#include "elf/debug_info.h"

struct signature {
	VEC(struct parameter {
		/* NULL if it has none. It lasts as long as the debug information. */
		const char *name;
		char *type;
	}) parameters;
	bool is_variadic;
	/* NULL if it returns nothing. */
	char *result;
	/* "fn add(a: u32) -> u32", or "int add(int a)". */
	char *text;
};

/* Of a function or an inlined copy. False, with nothing to free, if its unit has no types. */
bool signature_read(struct signature *signature, Dwarf_Die *function);
void signature_free(struct signature *signature);
