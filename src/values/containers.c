#include "values/containers.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"

enum { WORD_BYTES = 8, MOST_LAYERS = 8, MOST_MEMBERS_OF_A_VIEW = 4 };

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool enter(struct value *value, const char *const *names)
{
	struct member member;

	while (*names && !find_member(value->place->info, &value->type, *names, &member))
		names++;
	if (*names)
		value_enter_member(value, &member);
	return *names;
}

static struct steps read_word(struct value *whole, struct value *part)
{
	struct steps steps = value_read(part, type_bytes(&part->type), false);

	whole->is_dropped |= part->is_dropped;
	return steps;
}

/* Its counts come first. */
static bool is_counted(Dwarf_Die *type)
{
	return text_after_any(type_name(type), NAMES("ArcInner<", "RcInner<", "RcBox<"));
}

bool is_smart_pointer(Dwarf_Die *type)
{
	return text_after_any(type_name(type),
			      NAMES("Arc<", "Rc<", "NonNull<", "Pin<", "Unique<", "unique_ptr<",
				    "shared_ptr<", "ManuallyDrop<"));
}

bool is_option(Dwarf_Die *type)
{
	return text_after(type_name(type), is_of_rust(type) ? "Option<" : "optional<");
}

bool is_reference(Dwarf_Die *type)
{
	Dwarf_Die target = type_of(type);

	return is_pointer(type) &&
	       (dwarf_tag(type) != DW_TAG_pointer_type || is_counted(&target) ||
		text_after_any(type_name(type), NAMES("&", "alloc::boxed::Box<")));
}

static void set_element(struct sequence *sequence, Dwarf_Die element)
{
	sequence->element = is_character(&element) ? (Dwarf_Die){0} : element;
}

/* It points at its first element, or at a wrapper that ends in that, as Path and ArcInner do. */
static bool read_fat_pointer(struct value *value, struct sequence *sequence)
{
	const char *name = type_name(&value->type);
	struct value pointer = *value;
	struct value length = *value;

	if (!enter(&pointer, NAMES("data_ptr")) || !enter(&length, NAMES("length")))
		return false;

	const char *target =
		text_after_any(name, NAMES("&mut ", "&", "*const ", "*mut ", "alloc::boxed::Box<"));
	bool is_slice = target && *target == '[';
	Dwarf_Die element = type_of(&pointer.type);

	*sequence = (struct sequence){read_word(value, &pointer), read_word(value, &length),
				      .is_padded = strstr(name, "CStr")};
	for (int i = 0; !is_slice && i < MOST_LAYERS; i++) {
		member_list members CLEANUP_VEC = {0};

		list_members(&element, &members);
		if (members.count == 0)
			break;
		is_slice = strstr(type_name(&element), "<[");
		steps_offset(&sequence->address, (int64_t)VEC_LAST(members)->offset);
		element = VEC_LAST(members)->type;
	}
	set_element(sequence, element);
	return true;
}

/* Where its pointer lies has changed from release to release. */
static bool read_rust_vector(struct value *value, struct sequence *sequence)
{
	struct value pointer = *value;
	struct value length = *value;

	if (!text_after(type_name(&value->type), "Vec<") || !enter(&pointer, NAMES("buf")) ||
	    !enter(&length, NAMES("len")))
		return false;
	for (int i = 0; i < MOST_LAYERS; i++)
		enter(&pointer, NAMES("inner", "ptr", "pointer"));
	*sequence =
		(struct sequence){read_word(value, &pointer), .count = read_word(value, &length)};
	set_element(sequence, type_argument(&value->type));
	return true;
}

static bool read_cpp_vector(struct value *value, struct sequence *sequence)
{
	struct value begin = *value;

	if (!text_after(type_name(&value->type), "vector<"))
		return false;
	enter(&begin, NAMES("_M_impl"));

	struct value end = begin;

	if (!enter(&begin, NAMES("_M_start", "__begin_")) ||
	    !enter(&end, NAMES("_M_finish", "__end_")) || !is_pointer(&begin.type))
		return false;

	Dwarf_Die element = complete_type(value->place->info, type_of(&begin.type));
	struct steps last = read_word(value, &end);

	*sequence = (struct sequence){.address = read_word(value, &begin)};
	sequence->count = steps_of_pair(&last, &sequence->address);
	steps_add(&sequence->count, STEP_SUBTRACT, 0, 0);
	steps_join_constant(&sequence->count, STEP_DIVIDE, type_bytes(&element));
	value->is_dropped |= type_bytes(&element) == 0;
	set_element(sequence, element);
	return true;
}

/* Its lowest bit tells whether the text lies elsewhere, or in itself behind its doubled length. */
static void read_libcxx_string(struct value *value, struct sequence *sequence)
{
	struct steps pointer = {0};
	struct steps own_bytes = {0};
	struct steps length = {0};
	struct steps own_length = {0};

	sequence->address = value_address(value);
	steps_add(&sequence->address, STEP_COPY, 0, 0);
	steps_load(&sequence->address, 1, false);
	steps_bits(&sequence->address, 0, 1, false);
	sequence->count = sequence->address;
	steps_offset(&pointer, 2 * WORD_BYTES);
	steps_load(&pointer, WORD_BYTES, false);
	steps_offset(&own_bytes, 1);
	steps_choose(&sequence->address, &pointer, &own_bytes);
	steps_offset(&length, WORD_BYTES);
	steps_load(&length, WORD_BYTES, false);
	steps_load(&own_length, 1, false);
	steps_bits(&own_length, 1, 7, false);
	steps_choose(&sequence->count, &length, &own_length);
}

static struct steps word_at(struct value *value, int64_t offset)
{
	struct value word = *value;

	word.at.offset += (uint64_t)offset;

	struct steps steps = value_read(&word, WORD_BYTES, false);

	value->is_dropped |= word.is_dropped;
	return steps;
}

static bool read_described_string(struct value *value, struct sequence *sequence)
{
	struct value pointer = *value;
	struct value length = *value;

	if (!enter(&pointer, NAMES("_M_dataplus")) || !enter(&pointer, NAMES("_M_p")) ||
	    !enter(&length, NAMES("_M_string_length")))
		return false;
	*sequence =
		(struct sequence){read_word(value, &pointer), .count = read_word(value, &length)};
	return true;
}

/* clang leaves its members to the library's own debug information, but each ABI is fixed. */
static bool read_cpp_string(struct value *value, struct sequence *sequence)
{
	const char *name = type_name(&value->type);
	Dwarf_Die scope;

	if (!text_after(name, "basic_string<char,") ||
	    !debug_info_scope_of(value->place->info, &value->type, &scope))
		return false;
	/* Another allocator may take room in it. */
	if (!strstr(name, "::allocator<char>"))
		return read_described_string(value, sequence);
	*sequence = (struct sequence){0};
	if (strcmp(type_name(&scope), "__1") == 0) {
		read_libcxx_string(value, sequence);
		return true;
	}
	if (strcmp(type_name(&scope), "__cxx11") == 0) {
		*sequence =
			(struct sequence){word_at(value, 0), .count = word_at(value, WORD_BYTES)};
		return true;
	}
	if (strcmp(type_name(&scope), "std") != 0)
		return false;
	/* Before C++11 the length lay in front of the text. */
	sequence->address = sequence->count = word_at(value, 0);
	steps_offset(&sequence->count, -3 * WORD_BYTES);
	steps_load(&sequence->count, WORD_BYTES, false);
	return true;
}

/* string_view, and the like of it that many programs have. */
static bool read_view(struct value *value, struct sequence *sequence)
{
	member_list members CLEANUP_VEC = {0};
	struct value pointer = *value;
	struct value length = *value;

	list_members(&value->type, &members);
	if (members.count > MOST_MEMBERS_OF_A_VIEW ||
	    !enter(&pointer,
		   NAMES("_M_str", "__data_", "__data", "ptr", "ptr_", "data", "data_")) ||
	    !enter(&length, NAMES("_M_len", "__size_", "__size", "len", "length", "length_", "size",
				  "size_")))
		return false;

	Dwarf_Die element = type_of(&pointer.type);

	if (!is_pointer(&pointer.type) || !is_character(&element) || !length.type.addr ||
	    dwarf_tag(&length.type) != DW_TAG_base_type)
		return false;
	*sequence =
		(struct sequence){read_word(value, &pointer), .count = read_word(value, &length)};
	return true;
}

static bool read_array(struct value *value, struct sequence *sequence)
{
	Dwarf_Die element = type_of(&value->type);

	if (dwarf_tag(&value->type) != DW_TAG_array_type)
		return false;

	/* One at the end of a struct may have no length, or a mere 1. */
	struct dimension dimension = array_dimension(&value->type, value->dimension);
	uint64_t length = dimension.length;
	bool is_text = strcmp(type_name(&element), "char") == 0 && !is_of_rust(&element);

	if (!dimension.is_last || (length == 0 && !is_text && !is_of_rust(&element)))
		return false;
	*sequence =
		(struct sequence){value_address(value),
				  steps_of_constant(is_text && length <= 1 ? UINT32_MAX : length),
				  .is_padded = is_text};
	set_element(sequence, element);
	return true;
}

static bool read_own_sequence(struct value *value, struct sequence *sequence)
{
	struct value inner = *value;

	if (!value->type.addr)
		return false;
	if (is_of_rust(&value->type) && strcmp(type_name(&value->type), "CString") == 0 &&
	    enter(&inner, NAMES("inner")) && read_fat_pointer(&inner, sequence)) {
		value->is_dropped |= inner.is_dropped;
		return sequence->is_padded = true;
	}
	return read_array(value, sequence) || read_cpp_string(value, sequence) ||
	       read_rust_vector(value, sequence) || read_cpp_vector(value, sequence) ||
	       (is_of_rust(&value->type) && read_fat_pointer(value, sequence)) ||
	       read_view(value, sequence);
}

static struct steps either(struct steps choice, const struct steps *chosen,
			   const struct steps *otherwise)
{
	if (steps_are_equal(chosen, otherwise))
		return *chosen;
	steps_choose(&choice, chosen, otherwise);
	return choice;
}

/* Its first variant borrows a sequence, and its second owns the like. */
static bool read_cow(struct value *value, struct sequence *sequence)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free) = {0};
	struct sequence kinds[2];
	uint64_t spare_tag;

	if (!text_after(type_name(&value->type), "Cow<") ||
	    !list_variants(&value->type, &variants) || variants.list.count != COUNT_OF(kinds))
		return false;
	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		struct value inner = *value;

		value_enter_member(&inner, &variants.list.items[i].member);
		for (int layers = 0; !read_own_sequence(&inner, &kinds[i]); layers++)
			if (layers == MOST_LAYERS || !value_unwrap(&inner))
				return false;
		value->is_dropped |= inner.is_dropped;
	}

	struct value whole = *value;
	struct steps is_owned = value_tag(&whole, &variants, &spare_tag);

	steps_join_constant(&is_owned, STEP_XOR,
			    variants.list.items->has_tag ? variants.list.items->tag : spare_tag);
	*sequence = kinds[0];
	sequence->address = either(is_owned, &kinds[1].address, &kinds[0].address);
	sequence->count = either(is_owned, &kinds[1].count, &kinds[0].count);
	value->is_dropped |=
		whole.is_dropped && !(steps_are_equal(&sequence->address, &kinds->address) &&
				      steps_are_equal(&sequence->count, &kinds->count));
	return true;
}

bool value_as_sequence(struct value *value, struct sequence *sequence)
{
	return read_cow(value, sequence) || read_own_sequence(value, sequence);
}

static bool enter_rust_option(struct value *value, struct stop stop)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free);

	list_variants(&value->type, &variants);
	VEC_FOR (variant, variants.list) {
		if (strcmp(variant->member.name, "Some") != 0)
			continue;
		value_enter_variant(value, &variants, variant, stop);
		return enter(value, NAMES("__0"));
	}
	return false;
}

static bool enter_cpp_optional(struct value *value, struct stop stop)
{
	enter(value, NAMES("_M_payload"));

	struct value flag = *value;

	if (!enter(&flag, NAMES("_M_engaged", "__engaged_")))
		return false;

	struct steps steps = read_word(value, &flag);

	steps_append(&value->guards, &steps);
	steps_stop_if_zero(&value->guards, stop);
	enter(value, NAMES("_M_payload"));
	return enter(value, NAMES("_M_value", "__val_"));
}

bool value_unwrap(struct value *value)
{
	struct stop none = {READ_ABSENT, value->options};
	struct member member;

	if (is_pointer(&value->type)) {
		Dwarf_Die target = type_of(&value->type);

		if (!target.addr || dwarf_tag(&target) == DW_TAG_subroutine_type)
			return false;
		value_move_to(value, value_read(value, WORD_BYTES, false), target);
		if (is_counted(&target))
			enter(value, NAMES("data", "value"));
		return true;
	}
	if (is_option(&value->type)) {
		value->options++;
		value->may_be_none = true;
		return (is_of_rust(&value->type) ? enter_rust_option : enter_cpp_optional)(value,
											   none);
	}
	if (text_after(type_name(&value->type), "shared_ptr<"))
		return enter(value, NAMES("_M_ptr", "__ptr_"));
	if (!find_only_member(value->place->info, &value->type, &member))
		return false;
	value_enter_member(value, &member);
	return true;
}
