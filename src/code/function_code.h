/* The instructions of one function, which the compiler may have put in several places. */
#pragma once

#include "code/code_map.h"

enum { MAX_FUNCTION_PARTS = 8 };

/* All zeros is an empty one. */
struct function_code {
	/* The function's own range, and then cold parts, or code that it shares with others. */
	struct listing parts[MAX_FUNCTION_PARTS];
	size_t part_count;
};

/* It also reaches the parts that are added meanwhile. */
#define FOR_EACH_PART(part, function)              \
	for (__auto_type part = (function)->parts; \
	     part < (function)->parts + (function)->part_count; part++)

/* Returns why the part cannot be decoded and added, or NULL. */
const char *function_code_add(struct function_code *function, struct code_map *map,
			      struct code_part part);
void function_code_free(struct function_code *function);

/* NULL if no part holds the address. */
static inline const struct listing *part_at(const struct function_code *function, uint64_t address)
{
	FOR_EACH_PART (part, function)
		if (part_holds(part->part, address))
			return part;
	return NULL;
}

/* NULL unless one of its instructions begins there. */
static inline const struct instruction *instruction_at(const struct function_code *function,
						       uint64_t address)
{
	const struct listing *part = part_at(function, address);

	return part ? listing_find(part, address) : NULL;
}
