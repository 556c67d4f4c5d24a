/* What the instructions of a function refer to, as seen through the PLT and the GOT. */
#pragma once

#include "code/code_map.h"

/* All zeros but for `map` is a new one. */
struct references {
	struct code_map *map;
	/* By a slot that the dynamic linker fills: the name of its symbol, as a pointer. */
	struct int_map slot_names;
	/* By a slot that a resolver of this file fills: its address. */
	struct int_map slot_resolvers;
	bool has_read_slots;
};

/* All zeros if there is nothing outside the function. */
struct reference {
	/* Of code or data in this file. For an import, that of its slot. */
	uint64_t address;
	/* The name under which the dynamic linker finds it, or NULL. */
	const char *name;
	bool is_import;
};

void references_free(struct references *references);
struct reference reference_of(struct references *references, const struct listing *listing,
			      const struct instruction *instruction);
/* The first address that one of the instructions up to `last` names, or 0. */
uint64_t first_address_in(const struct code_map *map, const struct listing *listing,
			  const struct instruction *first, const struct instruction *last);
/* What lies behind an address, if that is a stub of the PLT or a slot of the GOT. */
struct reference reference_at(struct references *references, uint64_t address);
/* The symbol of the function that a slot of the GOT gets, or NULL. */
const char *function_of_slot(struct references *references, uint64_t slot);
