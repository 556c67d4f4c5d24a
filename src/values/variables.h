/* The parameters and variables that the debug information has at a hook, and where they lie. */
#pragma once

#include "elf/debug_info.h"
#include "values/prologue.h"

/* A place in a file's code. Set the first four, and the rest to zero. */
struct code_place {
	struct debug_info *info;
	struct code_map *map;
	/* That of the hook, as its steps' PROGRAM_COUNTER has it. */
	uint64_t hook_address;
	uint64_t address;
	/* The function that begins there has yet to build its frame. */
	bool is_entry;
	struct prologue *prologue;
	/* Registers mean what they hold where that one ends. */
	bool is_in_prologue;
};

void code_place_free(struct code_place *place);

typedef VEC(struct variable {
	const char *name;
	Dwarf_Die entry;
	/* A parameter of an `async fn` is a member of the future that this parameter points at. */
	Dwarf_Die future;
}) variables;

/* Of a function or of an inlined copy, in their order, with those that the compiler dropped. */
void list_parameters(Dwarf_Die *function, variables *list);
/* If it is the body of an `async fn`, adds the parameters of that. */
void list_captured_parameters(Dwarf_Die *function, variables *list);
/* All that are in scope, with local ones, the innermost first. */
void list_variables_at(const struct code_place *place, variables *list);

struct location variable_location(struct code_place *place, Dwarf_Die *variable);
/* Some of the location's bytes, as they can be had at the place. */
struct piece piece_at(struct code_place *place, const struct location *location, uint64_t offset,
		      uint64_t size_bytes);
