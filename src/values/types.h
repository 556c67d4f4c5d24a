/* Questions about the types of the debug information. A type with no `addr` is void, or unknown. */
#pragma once

#include "elf/debug_info.h"

struct member {
	/* NULL if it has none, as a base class. */
	const char *name;
	Dwarf_Die type;
	uint64_t offset;
	/* Of a bit-field, from its `offset`. */
	unsigned first_bit;
	unsigned bit_count;
};

typedef VEC(struct member) member_list;

/* That of a variable, a member, a pointer or a function, without typedefs and qualifiers. */
Dwarf_Die type_of(Dwarf_Die *entry);
/* The same type with its members, which another unit may have. */
Dwarf_Die complete_type(struct debug_info *info, Dwarf_Die type);

/* 0 if it is not known. */
uint64_t type_bytes(Dwarf_Die *type);
/* "" if it has none. */
const char *type_name(Dwarf_Die *type);
/* A new string: as the source would write it, without paths. */
char *type_text(Dwarf_Die *entry);
bool is_pointer(Dwarf_Die *type);
bool is_record(Dwarf_Die *type);
/* One byte of a text. */
bool is_character(Dwarf_Die *type);
bool is_of_rust(Dwarf_Die *entry);
/* Whether its unit was built with more than line tables. */
bool unit_has_types(Dwarf_Die *entry);
/* One type has all dimensions of a C array. */
struct dimension {
	/* 0 if it is not known. */
	uint64_t length;
	uint64_t elements_in_one;
	bool is_last;
} array_dimension(Dwarf_Die *array, unsigned number);

/* Its own, and its base classes as members with no name. */
void list_members(Dwarf_Die *type, member_list *members);
/* It looks into base classes, and into members with no name. */
bool find_member(struct debug_info *info, Dwarf_Die *type, const char *name, struct member *found);
/* Whether just one member holds anything, as in a newtype. */
bool find_only_member(struct debug_info *info, Dwarf_Die *type, struct member *found);
/* The first of its template's. */
Dwarf_Die type_argument(Dwarf_Die *type);

/* A Rust enum with data. */
struct variants {
	/* It has no type if there is only one. */
	struct member tag;
	VEC(struct variant {
		struct member member;
		/* One may have no tag of its own, and so has all that no other has. */
		bool has_tag;
		uint64_t tag;
	}) list;
	/* Those that can have no value. Their fields still take room. */
	member_list impossible;
};

bool list_variants(Dwarf_Die *type, struct variants *variants);
void variants_free(struct variants *variants);
