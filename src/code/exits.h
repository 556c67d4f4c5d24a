/*
 * Finds where a function is entered and where it is left.
 *
 * A probe inside an instruction, or on data, would corrupt the program. So the function is decoded
 * from end to end, every jump in it must land on one of those instructions, and code that no jump
 * is seen to reach gets a probe only where the compiler's unwind table vouches for it.
 */
#pragma once

#include "code/function_code.h"
#include "core/site.h"

struct function_point {
	uint64_t address;
	/* Of a tail call: the start of a function of this file, a stub of the PLT, or a slot. */
	uint64_t callee;
	struct function_step step;
	/* As in `struct instruction_details`. */
	bool is_probeable;
	bool is_stepped;
};

typedef VEC(struct function_point) function_points;
typedef VEC(uint64_t) address_list;

/*
 * Appends the points of the function that starts there, with the entry last. Returns why it cannot
 * be probed safely, or NULL.
 */
const char *find_function_points(struct code_map *map, uint64_t start, function_points *points);
/* The same, and gives its instructions too. */
const char *decode_function(struct code_map *map, uint64_t start, struct function_code *code,
			    function_points *points);
/* Appends where a table of addresses or of distances leads, as far as that is into the code. */
void list_cases(const struct function_code *code, const struct sections *sections,
		struct code_part table, size_t entry_bytes, address_list *cases);

/* All zeros unless a symbol or the unwind table gives the size of a function that starts there. */
struct code_part listed_function_at(const struct code_map *map, uint64_t start);
/* The same, or else as much code as a symbol with no size leads to. It is empty if there is none.
 */
struct code_part function_starting_at(struct code_map *map, uint64_t start);

/* Appends the functions among which the resolver of a GNU indirect function picks. If they are not
 * known, it returns why. */
const char *find_indirect_versions(struct code_map *map, uint64_t resolver, address_list *versions);

/* Why the program would notice a change to that code, or NULL. */
const char *check_unhashed(struct code_map *map, struct code_part part);
/* glibc binds these to the kernel's code, and keeps its own versions for kernels that have none. */
bool goes_to_vdso(const char *symbol);
/* Whether it is a piece that the compiler moved out of a function, and that is never called. */
bool is_cold_part(const char *symbol);
/* What the compiler puts in every file, or probe.h at the end of a scope. Nobody means these. */
bool is_boilerplate(const struct symbol *symbol);
