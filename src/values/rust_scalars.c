/* These are the rules by which rustc lays types out. Their sizes alone do not decide. */
#include "values/rust_scalars.h"

#include <dwarf.h>
#include <string.h>

enum { MOST_VISITS = 256, IN_MEMORY = 3 };

/* Before this release of Rust 1, two variants shared a register only for the very same type. */
enum { FIRST_TO_SHARE_REGISTERS = 78 };

struct shape {
	/* Of its scalars: 0 if it has no size, and at most IN_MEMORY. */
	unsigned count;
	/* The last of them, with its offset. */
	struct member last;
};

static const struct shape in_memory = {.count = IN_MEMORY};

static struct shape shape_of(Dwarf_Die type, int *visits);

static struct shape shape_of_fields(Dwarf_Die *type, int *visits)
{
	member_list members CLEANUP_VEC = {0};
	struct shape shape = {0};

	list_members(type, &members);
	VEC_FOR (member, members) {
		struct shape field = shape_of(member->type, visits);

		if (field.count == 0)
			continue;
		if (dwarf_tag(type) == DW_TAG_union_type && shape.count > 0)
			return in_memory;
		shape.count = shape.count + field.count < IN_MEMORY ? shape.count + field.count
								    : IN_MEMORY;
		field.last.offset += member->offset;
		if (field.last.offset >= shape.last.offset)
			shape.last = field.last;
	}
	return shape;
}

static bool is_before_sharing(Dwarf_Die *type)
{
	Dwarf_Die unit;
	const char *producer =
		dwarf_diecu(type, &unit, NULL, NULL) ? entry_text(&unit, DW_AT_producer) : NULL;
	const char *version = producer ? strstr(producer, "rustc version 1.") : NULL;

	return version && strtol(strchr(version, '.') + 1, NULL, 10) < FIRST_TO_SHARE_REGISTERS;
}

/* Integers and pointers are one kind, but in old releases. */
static uint64_t kind_of(Dwarf_Die *scalar, bool is_strict)
{
	uint64_t encoding = entry_number(scalar, DW_AT_encoding);

	if (is_strict && is_pointer(scalar))
		return DW_ATE_address;
	return encoding == DW_ATE_float || (is_strict && encoding == DW_ATE_signed)
		       ? encoding
		       : DW_ATE_unsigned;
}

static bool share_register(struct member one, struct member other, bool is_strict)
{
	return one.offset == other.offset && type_bytes(&one.type) == type_bytes(&other.type) &&
	       kind_of(&one.type, is_strict) == kind_of(&other.type, is_strict);
}

/* A tag of its own may have one scalar beside it. One that lies in a variant's data allows no other
 * data. */
static struct shape shape_of_enum(Dwarf_Die *type, struct variants *variants, int *visits)
{
	struct shape data = {0};
	bool has_own_tag = variants->tag.type.addr;

	VEC_FOR (variant, variants->list)
		has_own_tag &= variant->has_tag;
	VEC_FOR (variant, variants->impossible)
		VEC_ADD(variants->list)->member = *variant;
	VEC_FOR (variant, variants->list) {
		struct shape shape = shape_of_fields(&variant->member.type, visits);

		if (shape.count == 0)
			continue;
		if (data.count && !(has_own_tag && shape.count == 1 && data.count == 1 &&
				    share_register(data.last, shape.last, is_before_sharing(type))))
			return in_memory;
		data = shape;
	}
	if (!has_own_tag)
		return data;
	return data.count > 1
		       ? in_memory
		       : (struct shape){data.count + 1, data.count ? data.last : variants->tag};
}

/* A packed struct and one with more alignment have other sizes than their scalars need. */
static bool is_fitting(Dwarf_Die *type, struct shape shape)
{
	uint64_t last_bytes = type_bytes(&shape.last.type);

	if (shape.count == 1)
		return type_bytes(type) == last_bytes;
	return last_bytes && shape.last.offset % last_bytes == 0 &&
	       type_bytes(type) == 2 * shape.last.offset;
}

static struct shape shape_of(Dwarf_Die type, int *visits)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free) = {0};

	if (type_bytes(&type) == 0)
		return (struct shape){0};
	if (++*visits > MOST_VISITS || dwarf_tag(&type) == DW_TAG_array_type)
		return in_memory;
	if (!is_record(&type))
		return (struct shape){1, {.type = type}};

	struct shape shape = list_variants(&type, &variants)
				     ? shape_of_enum(&type, &variants, visits)
				     : shape_of_fields(&type, visits);

	return is_fitting(&type, shape) ? shape : in_memory;
}

bool is_rust_scalars(Dwarf_Die type)
{
	return shape_of(type, &(int){0}).count < IN_MEMORY;
}
