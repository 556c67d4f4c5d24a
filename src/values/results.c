/*
 * C and C++ follow the machine's ABI. Rust returns what it takes for one or two scalars in a
 * register each, any other value of up to 8 bytes packed in one, and the rest in memory.
 */
#include "values/results.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "core/machine.h"
#include "values/rust_scalars.h"

enum { WORD_BYTES = 8, MOST_BYTES = 32, MOST_FLOATS = 4, MOST_VISITS = 256 };

struct scalar {
	uint64_t size_bytes;
	bool is_float;
};

/* The scalars of a small type. */
struct layout {
	struct debug_info *info;
	/* By offset. */
	struct scalar scalars[MOST_BYTES];
	size_t count;
	int visits;
	/* It has a C++ class that cannot be copied by its bytes. */
	bool has_own_copier;
	bool is_packed;
	bool is_unknown;
	/* It has a struct of one field that is not the standard library's. */
	bool has_newtype;
};

static bool copies_own_type(Dwarf_Die *method, Dwarf_Die *type)
{
	size_t count = 0;
	bool is_own = false;

	FOR_EACH_CHILD (parameter, method) {
		Dwarf_Die given = type_of(&parameter);
		Dwarf_Die target = type_of(&given);

		if (dwarf_tag(&parameter) == DW_TAG_formal_parameter && ++count == 2)
			is_own = is_pointer(&given) && dwarf_tag(&given) != DW_TAG_pointer_type &&
				 target.addr == type->addr;
	}
	/* Any further parameters are taken to have defaults. */
	return is_own;
}

/* gcc does not say so, as clang does. */
static bool is_passed_by_address(Dwarf_Die *type)
{
	size_t stem = strcspn(type_name(type), "<");
	size_t copiers = 0;
	size_t deleted = 0;

	if (dwarf_hasattr(type, DW_AT_calling_convention))
		return entry_number(type, DW_AT_calling_convention) == DW_CC_pass_by_reference;
	FOR_EACH_CHILD (child, type) {
		const char *name = type_name(&child);
		bool is_method = dwarf_tag(&child) == DW_TAG_subprogram;
		bool is_copier = is_method && strlen(name) == stem &&
				 strncmp(name, type_name(type), stem) == 0 &&
				 copies_own_type(&child, type);

		copiers += is_copier;
		deleted += is_copier && dwarf_hasattr(&child, DW_AT_deleted);
		if (dwarf_hasattr(&child, DW_AT_virtuality) ||
		    ((is_copier || (is_method && *name == '~')) &&
		     !dwarf_hasattr(&child, DW_AT_deleted) &&
		     entry_number(&child, DW_AT_defaulted) != DW_DEFAULTED_in_class))
			return true;
	}
	return copiers > 0 && deleted == copiers;
}

/* A tuple or a slice lies in no crate, and a variant in its enum. */
static bool is_own_struct(struct debug_info *info, Dwarf_Die type)
{
	const char *crate = NULL;

	if (!is_record(&type) || !is_of_rust(&type))
		return false;
	for (int depth = 0; depth < MOST_VISITS && debug_info_scope_of(info, &type, &type) &&
			    dwarf_tag(&type) == DW_TAG_namespace;
	     depth++)
		crate = type_name(&type);
	return crate && strcmp(crate, "core") != 0 && strcmp(crate, "alloc") != 0 &&
	       strcmp(crate, "std") != 0;
}

static void add_scalar(struct layout *layout, uint64_t offset, struct scalar scalar)
{
	struct scalar *known = &layout->scalars[offset];

	layout->count += !known->size_bytes;
	layout->is_packed |= offset % scalar.size_bytes != 0;
	layout->is_unknown |= scalar.is_float && scalar.size_bytes > WORD_BYTES;
	*known = (struct scalar){scalar.size_bytes,
				 scalar.is_float && (!known->size_bytes || known->is_float)};
}

static void add_type(struct layout *layout, Dwarf_Die type, uint64_t offset)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free) = {0};
	member_list members CLEANUP_VEC = {0};

	type = complete_type(layout->info, type);

	uint64_t size_bytes = type_bytes(&type);
	Dwarf_Die element = type_of(&type);
	size_t filled = 0;

	layout->is_unknown |= ++layout->visits > MOST_VISITS;
	if (layout->is_unknown || size_bytes == 0 || offset >= MOST_BYTES)
		return;
	if (dwarf_tag(&type) == DW_TAG_array_type) {
		layout->is_unknown |= dwarf_hasattr(&type, DW_AT_GNU_vector);
		for (uint64_t at = 0; at < size_bytes && offset + at < MOST_BYTES;
		     at += type_bytes(&element) ?: size_bytes)
			add_type(layout, element, offset + at);
	} else if (!is_record(&type)) {
		layout->is_unknown |= entry_number(&type, DW_AT_encoding) == DW_ATE_complex_float;
		add_scalar(layout, offset,
			   (struct scalar){size_bytes,
					   entry_number(&type, DW_AT_encoding) == DW_ATE_float});
		return;
	}
	layout->has_own_copier |=
		is_record(&type) && !is_of_rust(&type) && is_passed_by_address(&type);
	list_members(&type, &members);
	VEC_FOR (member, members)
		filled += type_bytes(&member->type) > 0;
	layout->has_newtype |= filled == 1 && is_own_struct(layout->info, type);
	if (list_variants(&type, &variants))
		*VEC_ADD(members) = variants.tag;
	VEC_FOR (variant, variants.list)
		*VEC_ADD(members) = variant->member;
	VEC_FOR (variant, variants.impossible)
		*VEC_ADD(members) = *variant;
	VEC_FOR (member, members) {
		if (member->bit_count && offset + member->offset < MOST_BYTES)
			add_scalar(layout, offset + member->offset, (struct scalar){1, false});
		else
			add_type(layout, member->type, offset + member->offset);
	}
}

struct filling {
	struct location location;
	uint64_t filled_bytes;
	unsigned integers;
	unsigned floats;
};

static void put_in_register(struct filling *filling, uint64_t offset, struct scalar scalar)
{
	static const uint8_t integers[] = {RESULT_REGISTERS};
	struct location *location = &filling->location;
	unsigned number = scalar.is_float ? FIRST_VECTOR_REGISTER + filling->floats++
					  : integers[filling->integers++ % COUNT_OF(integers)];

	if (offset > filling->filled_bytes)
		location->pieces[location->count++].size_bytes = offset - filling->filled_bytes;
	location->pieces[location->count++] =
		piece_of_number(steps_of_register(number, 0), scalar.size_bytes);
	filling->filled_bytes = offset + scalar.size_bytes;
}

static struct location scalars_in_registers(const struct layout *layout)
{
	struct filling filling = {0};

	for (uint64_t offset = 0; offset < MOST_BYTES; offset++)
		if (layout->scalars[offset].size_bytes)
			put_in_register(&filling, offset, layout->scalars[offset]);
	return filling.location;
}

static bool has_only_floats(const struct layout *layout, uint64_t start, uint64_t end,
			    bool must_be_alike)
{
	for (const struct scalar *at = layout->scalars + start; at < layout->scalars + end; at++)
		if (at->size_bytes &&
		    (!at->is_float ||
		     (must_be_alike && at->size_bytes != layout->scalars->size_bytes)))
			return false;
	return true;
}

/* arm64 keeps up to four floats of one size in a register each. */
static bool is_homogeneous(const struct layout *layout, Dwarf_Die *type)
{
	return type_bytes(type) <= MOST_BYTES && !layout->has_own_copier && !layout->is_packed &&
	       layout->count <= MOST_FLOATS && has_only_floats(layout, 0, MOST_BYTES, true);
}

static bool is_padding(const struct layout *layout, uint64_t word)
{
	for (uint64_t at = word; at < word + WORD_BYTES; at++)
		if (layout->scalars[at].size_bytes)
			return false;
	return true;
}

static struct location words_in_registers(const struct layout *layout, uint64_t size_bytes,
					  bool may_be_floats)
{
	struct filling filling = {0};

	for (uint64_t offset = 0; offset < size_bytes; offset += WORD_BYTES)
		if (!may_be_floats || !is_padding(layout, offset))
			put_in_register(&filling, offset,
					(struct scalar){WORD_BYTES,
							may_be_floats &&
								has_only_floats(layout, offset,
										offset + WORD_BYTES,
										false)});
	return filling.location;
}

struct location result_location(struct debug_info *info, Dwarf_Die type, bool is_of_rust)
{
	struct location in_memory =
		location_of(piece_in_memory(steps_of_register(ADDRESS_OF_RESULT, 0), UINT64_MAX));
	struct layout layout = {.info = info};

	type = complete_type(info, type);

	uint64_t size_bytes = type_bytes(&type);

	/* clang leaves out the members of std::string. */
	if (size_bytes > MOST_BYTES ||
	    (!size_bytes && text_after(type_name(&type), "basic_string<")))
		return in_memory;
	add_type(&layout, type, 0);
	if (layout.is_unknown || layout.count == 0)
		return (struct location){0};
	if (layout.scalars->size_bytes == 2 * WORD_BYTES && size_bytes == 2 * WORD_BYTES &&
	    (!is_of_rust || is_rust_scalars(type)))
		return words_in_registers(&layout, size_bytes, false);
	if (is_of_rust && size_bytes <= 2 * WORD_BYTES && is_rust_scalars(type))
		return scalars_in_registers(&layout);
	if (is_of_rust)
		return size_bytes <= WORD_BYTES ? words_in_registers(&layout, size_bytes, false)
						: in_memory;
	if (IS_ARM64 && is_homogeneous(&layout, &type))
		return scalars_in_registers(&layout);
	return size_bytes > 2 * WORD_BYTES || layout.has_own_copier || layout.is_packed
		       ? in_memory
		       : words_in_registers(&layout, size_bytes, !IS_ARM64);
}

bool may_lie_elsewhere(struct debug_info *info, Dwarf_Die type)
{
	struct layout layout = {.info = info};
	uint64_t size_bytes = type_bytes(&type);

	if (size_bytes > 2 * WORD_BYTES || !is_rust_scalars(type))
		return false;
	add_type(&layout, type, 0);
	/* An integer is in the same register when it is packed. */
	if (layout.count == 1 && !layout.scalars->is_float && size_bytes <= WORD_BYTES)
		return false;
	return layout.has_newtype || (size_bytes <= WORD_BYTES && is_own_struct(info, type));
}

bool is_passed_indirectly(struct debug_info *info, Dwarf_Die type)
{
	struct layout layout = {.info = info};

	type = complete_type(info, type);
	if (is_of_rust(&type))
		return type_bytes(&type) > WORD_BYTES && !is_rust_scalars(type);
	add_type(&layout, type, 0);
	return layout.has_own_copier || text_after(type_name(&type), "basic_string<") ||
	       (IS_ARM64 && type_bytes(&type) > 2 * WORD_BYTES && !is_homogeneous(&layout, &type));
}

bool may_lack_result(Dwarf_Die *function, const char *symbol)
{
	return entry_number(function, DW_AT_calling_convention) == DW_CC_nocall ||
	       strstr(symbol, ".isra") || strstr(symbol, ".constprop") || strstr(symbol, ".part");
}
