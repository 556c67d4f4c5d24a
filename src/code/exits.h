/*
 * Finds where a function is entered and where it is left.
 *
 * A probe inside an instruction, or on data, would corrupt the program. So the function is decoded
 * from end to end, every jump in it must land on one of those instructions, and code that no jump
 * is seen to reach gets a probe only where the compiler's unwind table vouches for it.
 */
#pragma once

#include "code/code_map.h"
#include "core/site.h"

struct function_point {
	uint64_t address;
	struct function_step step;
};

typedef VEC(struct function_point) function_points;

/* Fills `points`, with the entry last. Returns why the function cannot be probed safely, or NULL.
 */
const char *find_function_points(const struct code_map *map, const struct symbol *function,
				 function_points *points);

/* Whether it is a piece that the compiler moved out of a function, and that is never called. */
bool is_cold_part(const char *symbol);
