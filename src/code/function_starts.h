/* Tells functions apart by their code alone, where a file has no symbols and no unwind table. */
#pragma once

#include "base/int_map.h"
#include "code/frame_rules.h"

/* All zeros is an empty one. */
struct function_starts {
	/* Sorted. */
	VEC(uint64_t) list;
	/* The starts of the parts that were searched. */
	struct int_map searched;
};

/*
 * Where the function that holds the address most likely begins, or 0. Code is searched only between
 * the entries of the unwind tables.
 */
uint64_t function_start_at(struct function_starts *starts, struct frame_rules *rules,
			   uint64_t address);
void function_starts_free(struct function_starts *starts);
