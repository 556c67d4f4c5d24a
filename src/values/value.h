/* A value while it is compiled: its type, and where a hit finds it. */
#pragma once

#include "base/error.h"
#include "values/notation.h"
#include "values/types.h"
#include "values/variables.h"

/* Why there is no value. A later one tells the user more. */
enum value_fault {
	NO_FAULT,
	/* Nothing there has that name. */
	FAULT_IS_LACKING,
	FAULT_IS_DROPPED,
	/* Its type does not allow what was asked. */
	FAULT_IS_MISFIT,
};

struct value {
	struct code_place *place;
	Dwarf_Die type;
	struct location at;
	/* Of an array: how many indexes it has had. */
	unsigned dimension;
	/* Of a bit-field. */
	unsigned first_bit;
	unsigned bit_count;
	/* They run first, and stop the hit at another variant of an enum that is in registers. */
	struct steps guards;
	/* How many Options it lies in, since the last field. */
	uint8_t options;
	bool may_be_none;
	/* A pointer has been followed to it. */
	bool is_behind_pointer;
	/* Some of it that is needed was not to be had. */
	bool is_dropped;
};

/* What a text, a slice, an array or a vector comes down to. */
struct sequence {
	struct steps address;
	struct steps count;
	/* With no `addr` for the bytes of a text. */
	Dwarf_Die element;
	/* A NUL may end it sooner. */
	bool is_padded;
};

/* As a number of at most 8 bytes. */
struct steps value_read(struct value *value, uint64_t size_bytes, bool is_signed);
struct steps value_address(struct value *value);
void value_enter_member(struct value *value, const struct member *member);
/* It becomes the object of that type which lies at the address. */
void value_move_to(struct value *value, struct steps address, Dwarf_Die type);

/* The number that tells its variants apart. All that stand for one with no tag become one. */
struct steps value_tag(struct value *value, const struct variants *variants, uint64_t *spare_tag);
/* A hit that finds another variant stops. */
void value_enter_variant(struct value *value, const struct variants *variants,
			 const struct variant *variant, struct stop stop);
