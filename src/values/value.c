#include "values/value.h"

#include <sys/param.h>

struct steps value_read(struct value *value, uint64_t size_bytes, bool is_signed)
{
	struct piece piece = piece_at(
		value->place, &value->at, 0,
		value->bit_count ? howmany(value->first_bit + value->bit_count, 8) : size_bytes);
	struct steps steps = {0};

	value->is_dropped |= !piece_read(&piece, is_signed, &steps);
	if (value->bit_count)
		steps_bits(&steps, value->first_bit, value->bit_count, is_signed);
	return steps;
}

struct steps value_address(struct value *value)
{
	struct piece piece = location_part(&value->at, 0, 0);

	value->is_dropped |= piece.kind != PIECE_IN_MEMORY ||
			     (value->place->is_entry && is_in_own_frame(&piece.steps));
	return piece.steps;
}

void value_enter_member(struct value *value, const struct member *member)
{
	value->type = member->type;
	value->at.offset += member->offset;
	value->dimension = 0;
	value->first_bit = member->first_bit;
	value->bit_count = member->bit_count;
}

void value_move_to(struct value *value, struct steps address, Dwarf_Die type)
{
	value->type = type;
	value->at = location_of(piece_in_memory(address, UINT64_MAX));
	value->dimension = value->bit_count = 0;
	value->is_behind_pointer = true;
}

static struct steps read_tag(struct value *value, const struct variants *variants)
{
	struct value tag = *value;

	value_enter_member(&tag, &variants->tag);

	struct steps steps = value_read(&tag, type_bytes(&tag.type), false);

	value->is_dropped = tag.is_dropped;
	return steps;
}

/* rustc gives the variants with a tag consecutive ones, which the other's data never has. */
static uint64_t count_tags(const struct variants *variants, uint64_t *first, unsigned *bits)
{
	Dwarf_Die type = variants->tag.type;
	uint64_t count = 0;

	*bits = 8 * (unsigned)type_bytes(&type);
	VEC_FOR (variant, variants->list) {
		if (variant->has_tag && count == 0)
			*first = variant->tag;
		if (variant->has_tag)
			count = low_bits(variant->tag - *first, *bits, false) + 1;
	}
	return count;
}

/* Turns a tag into its distance from the first, or into their count if it is data. */
static uint64_t fold_data(struct steps *steps, const struct variants *variants, uint64_t *first,
			  unsigned *bits)
{
	uint64_t count = count_tags(variants, first, bits);

	steps_offset(steps, -(int64_t)*first);
	steps_bits(steps, 0, *bits, false);
	steps_join_constant(steps, STEP_MINIMUM, count);
	return count;
}

struct steps value_tag(struct value *value, const struct variants *variants, uint64_t *spare_tag)
{
	uint64_t first = 0;
	unsigned bits;

	*spare_tag = 0;
	if (!variants->tag.type.addr)
		return steps_of_constant(0);

	struct steps steps = read_tag(value, variants);

	VEC_FOR (variant, variants->list) {
		if (variant->has_tag)
			continue;
		*spare_tag = fold_data(&steps, variants, &first, &bits);
		*spare_tag = low_bits(*spare_tag + first, bits, false);
		steps_offset(&steps, (int64_t)first);
		steps_bits(&steps, 0, bits, false);
		break;
	}
	return steps;
}

static void stop_at_others(struct steps *steps, const struct variants *variants,
			   const struct variant *variant, struct stop stop)
{
	uint64_t first = 0;
	unsigned bits;
	bool has_one_other = !variant->has_tag && count_tags(variants, &first, &bits) == 1;
	uint64_t tag = variant->has_tag ? variant->tag
		       : has_one_other	? first
					: fold_data(steps, variants, &first, &bits);

	if (tag)
		steps_join_constant(steps, STEP_XOR, tag);
	(has_one_other ? steps_stop_if_zero : steps_stop_unless_zero)(steps, stop);
}

void value_enter_variant(struct value *value, const struct variants *variants,
			 const struct variant *variant, struct stop stop)
{
	Dwarf_Die tag_type = variants->tag.type;
	struct piece whole = location_part(&value->at, 0, type_bytes(&value->type));
	struct steps *address = &whole.steps;

	if (tag_type.addr && whole.kind == PIECE_IN_MEMORY && !is_in_own_frame(address) &&
	    type_bytes(&tag_type) <= sizeof(uint64_t)) {
		/* So the way there is taken once. */
		steps_add(address, STEP_COPY, 0, 0);
		steps_offset(address, (int64_t)variants->tag.offset);
		steps_load(address, type_bytes(&tag_type), false);
		stop_at_others(address, variants, variant, stop);
		value->at = location_of(whole);
	} else if (tag_type.addr) {
		struct steps tag = read_tag(value, variants);

		steps_append(&value->guards, &tag);
		stop_at_others(&value->guards, variants, variant, stop);
	}
	value_enter_member(value, &variant->member);
}
