#include "values/types.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"
#include "core/value_steps.h"
#include "elf/name_forms.h"

/* Damaged information may make a type its own member. */
enum { MAX_TYPE_DEPTH = 16, MOST_VISITS = 4096 };

Dwarf_Die type_of(Dwarf_Die *entry)
{
	Dwarf_Attribute reference;
	Dwarf_Die type;

	if (!entry->addr ||
	    !dwarf_formref_die(dwarf_attr_integrate(entry, DW_AT_type, &reference), &type) ||
	    dwarf_peel_type(&type, &type) != 0)
		return (Dwarf_Die){0};
	/* A unit of types has the rest. */
	dwarf_formref_die(dwarf_attr(&type, DW_AT_signature, &reference), &type);
	return type;
}

static int tag_of(Dwarf_Die *type)
{
	return type->addr ? dwarf_tag(type) : 0;
}

Dwarf_Die complete_type(struct debug_info *info, Dwarf_Die type)
{
	return is_record(&type) && dwarf_hasattr(&type, DW_AT_declaration)
		       ? debug_info_find_definition(info, &type)
		       : type;
}

uint64_t type_bytes(Dwarf_Die *type)
{
	Dwarf_Word size;

	if (is_pointer(type))
		return sizeof(uint64_t);
	return type->addr && dwarf_aggregate_size(type, &size) == 0 ? size : 0;
}

const char *type_name(Dwarf_Die *type)
{
	return (type->addr ? dwarf_diename(type) : NULL) ?: "";
}

/* "&mut alloc::vec::Vec<u8, alloc::alloc::Global>" becomes "&mut Vec<u8>". */
static char *without_paths(const char *name)
{
	char *text = copy_string(name);
	char *to = text;
	char *word = text;

	for (const char *at = name; *at;) {
		const char *rest = text_after(at, ", alloc::alloc::Global");

		if (rest) {
			at = rest;
		} else if (text_after(at, "::")) {
			to = word;
			at += strlen("::");
		} else if (strchr("<>()[]&*,; ", *to++ = *at++)) {
			word = to;
		}
	}
	*to = '\0';
	return text;
}

static char *text_of_type(Dwarf_Die *entry, int depth)
{
	Dwarf_Attribute reference;
	Dwarf_Die type;

	if (depth == MAX_TYPE_DEPTH ||
	    !dwarf_formref_die(dwarf_attr_integrate(entry, DW_AT_type, &reference), &type))
		return copy_string("void");
	if (dwarf_diename(&type))
		return without_paths(dwarf_diename(&type));

	char *inner CLEANUP(free) = text_of_type(&type, depth + 1);
	const char *gap = text_ends_with(inner, "*") ? "" : " ";

	switch (dwarf_tag(&type)) {
	case DW_TAG_pointer_type:
		return format_string("%s%s*", inner, gap);
	case DW_TAG_reference_type:
		return format_string("%s%s&", inner, gap);
	case DW_TAG_rvalue_reference_type:
		return format_string("%s%s&&", inner, gap);
	case DW_TAG_const_type:
		return *gap && !text_ends_with(inner, "&") ? format_string("const %s", inner)
							   : TAKE(inner);
	case DW_TAG_array_type:
		return format_string(is_of_rust(&type) ? "[%s; %lu]" : "%s[%lu]", inner,
				     array_dimension(&type, 0).length);
	case DW_TAG_subroutine_type:
		return format_string("%s(...)", inner);
	default:
		return is_record(&type) || dwarf_tag(&type) == DW_TAG_enumeration_type
			       ? copy_string("{...}")
			       : TAKE(inner);
	}
}

char *type_text(Dwarf_Die *entry)
{
	return text_of_type(entry, 0);
}

bool is_pointer(Dwarf_Die *type)
{
	int tag = tag_of(type);

	return tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type ||
	       tag == DW_TAG_rvalue_reference_type;
}

bool is_record(Dwarf_Die *type)
{
	int tag = tag_of(type);

	return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

bool is_character(Dwarf_Die *type)
{
	return tag_of(type) == DW_TAG_base_type && type_bytes(type) == 1 &&
	       (strstr(type_name(type), "char") || strcmp(type_name(type), "u8") == 0);
}

bool is_of_rust(Dwarf_Die *entry)
{
	Dwarf_Die unit;

	return entry->addr && dwarf_diecu(entry, &unit, NULL, NULL) &&
	       dwarf_srclang(&unit) == DW_LANG_Rust;
}

bool unit_has_types(Dwarf_Die *entry)
{
	Dwarf_Die declaration = declaration_of(entry);
	Dwarf_Abbrev *form;
	Dwarf_Die unit;
	size_t size = 0;

	for (Dwarf_Off at = 0;
	     dwarf_diecu(&declaration, &unit, NULL, NULL) &&
	     (form = dwarf_getabbrev(&unit, at, &size)) && form != DWARF_END_ABBREV;
	     at += size)
		if (dwarf_getabbrevtag(form) == DW_TAG_formal_parameter ||
		    dwarf_getabbrevtag(form) == DW_TAG_base_type)
			return true;
	return false;
}

struct dimension array_dimension(Dwarf_Die *array, unsigned number)
{
	struct dimension dimension = {.elements_in_one = 1, .is_last = true};
	unsigned at = 0;

	FOR_EACH_CHILD (range, array) {
		uint64_t length = dwarf_hasattr(&range, DW_AT_upper_bound)
					  ? entry_number(&range, DW_AT_upper_bound) + 1
					  : entry_number(&range, DW_AT_count);

		if (at == number)
			dimension.length = length;
		if (at++ > number)
			dimension = (struct dimension){dimension.length,
						       dimension.elements_in_one * length, false};
	}
	return dimension;
}

/* False for one that lies at no fixed distance: a static one, or a virtual base. */
static bool read_member(Dwarf_Die *entry, struct member *member)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	size_t count;

	*member = (struct member){dwarf_diename(entry), type_of(entry),
				  .bit_count = (unsigned)entry_number(entry, DW_AT_bit_size)};
	if (dwarf_hasattr(entry, DW_AT_declaration) || dwarf_hasattr(entry, DW_AT_virtuality))
		return false;
	if (dwarf_attr(entry, DW_AT_data_member_location, &attribute) &&
	    dwarf_getlocation(&attribute, &operations, &count) == 0 && count == 1)
		member->offset = operations->number;

	/* Before DWARF 4 it was counted from the top of the member's type. */
	uint64_t bit = dwarf_hasattr(entry, DW_AT_bit_offset)
			       ? 8 * type_bytes(&member->type) - member->bit_count -
					 entry_number(entry, DW_AT_bit_offset)
			       : entry_number(entry, DW_AT_data_bit_offset);

	member->offset += bit / 8;
	member->first_bit = bit % 8;
	return true;
}

void list_members(Dwarf_Die *type, member_list *members)
{
	struct member member;

	FOR_EACH_CHILD (child, is_record(type) ? type : NULL)
		if ((dwarf_tag(&child) == DW_TAG_member ||
		     dwarf_tag(&child) == DW_TAG_inheritance) &&
		    read_member(&child, &member))
			*VEC_ADD(*members) = member;
}

static bool search_members(struct debug_info *info, Dwarf_Die *type, const char *name,
			   struct member *found, int *visits)
{
	member_list members CLEANUP_VEC = {0};
	Dwarf_Die whole = complete_type(info, *type);

	if (++*visits < MOST_VISITS)
		list_members(&whole, &members);
	VEC_FOR (member, members) {
		if (member->name && strcmp(member->name, name) == 0) {
			*found = *member;
			return true;
		}
	}
	VEC_FOR (member, members) {
		if (!member->name && search_members(info, &member->type, name, found, visits)) {
			found->offset += member->offset;
			return true;
		}
	}
	return false;
}

bool find_member(struct debug_info *info, Dwarf_Die *type, const char *name, struct member *found)
{
	return search_members(info, type, name, found, &(int){0});
}

/* C++ gives an empty class a byte. */
static bool is_empty(Dwarf_Die *type, int *visits)
{
	member_list members CLEANUP_VEC = {0};

	if (!is_record(type) || is_of_rust(type))
		return type_bytes(type) == 0;
	if (dwarf_hasattr(type, DW_AT_declaration))
		return strstr(type_name(type), "alloc");
	if (type_bytes(type) > 1 || ++*visits > MOST_VISITS)
		return false;
	list_members(type, &members);
	VEC_FOR (member, members)
		if (!is_empty(&member->type, visits))
			return false;
	return true;
}

bool find_only_member(struct debug_info *info, Dwarf_Die *type, struct member *found)
{
	member_list members CLEANUP_VEC = {0};
	Dwarf_Die whole = complete_type(info, *type);
	size_t count = 0;

	list_members(&whole, &members);
	VEC_FOR (member, members)
		if (!is_empty(&member->type, &(int){0}) && count++ == 0)
			*found = *member;
	return count == 1;
}

Dwarf_Die type_argument(Dwarf_Die *type)
{
	FOR_EACH_CHILD (child, type)
		if (dwarf_tag(&child) == DW_TAG_template_type_parameter)
			return type_of(&child);
	return (Dwarf_Die){0};
}

static Dwarf_Die variant_part_of(Dwarf_Die *type)
{
	FOR_EACH_CHILD (child, is_record(type) ? type : NULL)
		if (dwarf_tag(&child) == DW_TAG_variant_part)
			return child;
	return (Dwarf_Die){0};
}

static bool read_variant(Dwarf_Die *entry, struct member *member)
{
	Dwarf_Die child;

	return dwarf_tag(entry) == DW_TAG_variant && dwarf_child(entry, &child) == 0 &&
	       read_member(&child, member) && member->name;
}

/* Whether it can have no value, as Infallible. rustc gives such a variant a tag that another has.
 */
static bool is_uninhabited(Dwarf_Die *type, int *visits)
{
	member_list members CLEANUP_VEC = {0};
	Dwarf_Die part = variant_part_of(type);
	struct member variant;

	if (++*visits > MOST_VISITS || tag_of(type) == DW_TAG_union_type)
		return false;
	FOR_EACH_CHILD (child, part.addr ? &part : NULL)
		if (read_variant(&child, &variant) && !is_uninhabited(&variant.type, visits))
			return false;
	list_members(type, &members);
	VEC_FOR (member, members)
		if (type_bytes(&member->type) == 0 && is_uninhabited(&member->type, visits))
			return true;
	return part.addr || strcmp(type_name(type), "!") == 0;
}

/* LLVM writes a negative one in as few bytes as it needs. */
static uint64_t tag_of_variant(Dwarf_Die *entry, Dwarf_Die *tag_type)
{
	Dwarf_Sword number = (Dwarf_Sword)entry_number(entry, DW_AT_discr_value);
	Dwarf_Attribute attribute;

	if (tag_type->addr && entry_number(tag_type, DW_AT_encoding) == DW_ATE_signed)
		dwarf_formsdata(dwarf_attr(entry, DW_AT_discr_value, &attribute), &number);
	return low_bits((uint64_t)number, 8 * (uint32_t)type_bytes(tag_type), false);
}

bool list_variants(Dwarf_Die *type, struct variants *variants)
{
	Dwarf_Die part = variant_part_of(type);
	Dwarf_Attribute reference;
	Dwarf_Die tag;

	*variants = (struct variants){0};
	if (part.addr && dwarf_formref_die(dwarf_attr(&part, DW_AT_discr, &reference), &tag))
		read_member(&tag, &variants->tag);
	FOR_EACH_CHILD (child, part.addr ? &part : NULL) {
		struct variant variant = {.has_tag = dwarf_hasattr(&child, DW_AT_discr_value),
					  .tag = tag_of_variant(&child, &variants->tag.type)};

		if (!read_variant(&child, &variant.member))
			continue;
		if (is_uninhabited(&variant.member.type, &(int){0}))
			*VEC_ADD(variants->impossible) = variant.member;
		else
			*VEC_ADD(variants->list) = variant;
	}
	return variants->list.count > 0;
}

void variants_free(struct variants *variants)
{
	VEC_FREE(variants->list);
	VEC_FREE(variants->impossible);
}
