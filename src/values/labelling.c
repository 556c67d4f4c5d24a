#include "values/labelling.h"

#include <dwarf.h>
#include <string.h>

#include "values/containers.h"

enum { WORD_BYTES = 8, MOST_LAYERS = 16, MOST_NAMES = 1 << 16 };

static const struct {
	uint8_t size_bytes;
	enum label_kind kind;
	enum notation_kind notation;
} plain_types[] = {
	[TYPE_I8] = {1, LABEL_NEGATIVE, NOTATION_PLAIN},
	[TYPE_I16] = {2, LABEL_NEGATIVE, NOTATION_PLAIN},
	[TYPE_I32] = {4, LABEL_NEGATIVE, NOTATION_PLAIN},
	[TYPE_I64] = {8, LABEL_NEGATIVE, NOTATION_PLAIN},
	[TYPE_U8] = {1, LABEL_UNSIGNED, NOTATION_PLAIN},
	[TYPE_U16] = {2, LABEL_UNSIGNED, NOTATION_PLAIN},
	[TYPE_U32] = {4, LABEL_UNSIGNED, NOTATION_PLAIN},
	[TYPE_U64] = {8, LABEL_UNSIGNED, NOTATION_PLAIN},
	[TYPE_F32] = {4, LABEL_FLOAT, NOTATION_PLAIN},
	[TYPE_F64] = {8, LABEL_DOUBLE, NOTATION_PLAIN},
	[TYPE_BOOL] = {1, LABEL_UNSIGNED, NOTATION_BOOL},
	[TYPE_POINTER] = {8, LABEL_UNSIGNED, NOTATION_POINTER},
	[TYPE_C_STRING] = {8, LABEL_UNSIGNED, NOTATION_PLAIN},
	[TYPE_ERRNO] = {4, LABEL_NEGATIVE, NOTATION_ERRNO},
};

struct reading_plan plan_text(struct steps address, const struct steps *length)
{
	struct reading_plan plan = {0};

	plan.value.form = length ? VALUE_SIZED_STRING : VALUE_C_STRING;
	plan.value.number_kind = LABEL_TEXT;
	plan.value.steps = address;
	if (length)
		plan.length = *length;
	return plan;
}

/* Only its lowest bit is sure to be set. */
static struct steps read_scalar(struct value *value, const struct compiled_value *scalar,
				uint64_t size_bytes)
{
	struct steps steps = value_read(value, size_bytes, scalar->number_kind == LABEL_NEGATIVE);

	if (scalar->notation.kind == NOTATION_BOOL && value->type.addr)
		steps_bits(&steps, 0, 1, false);
	if (scalar->notation.kind == NOTATION_BOOL && !value->type.addr)
		steps_join_constant(&steps, STEP_MINIMUM, 1);
	return steps;
}

struct reading_plan plan_plain_reading(struct value *value, enum plain_type type)
{
	struct reading_plan plan = {.value = {VALUE_NUMBER, plain_types[type].kind,
					      .notation.kind = plain_types[type].notation}};

	plan.value.steps = read_scalar(value, &plan.value, plain_types[type].size_bytes);
	if (type != TYPE_C_STRING)
		return plan;
	steps_add(&plan.value.steps, STEP_COPY, 0, 0);
	steps_stop_if_zero(&plan.value.steps, (struct stop){READ_ABSENT, value->options});
	plan = plan_text(plan.value.steps, NULL);
	plan.value.notation.may_be_null = true;
	return plan;
}

static void name_enumerators(Dwarf_Die *type, struct compiled_value *scalar)
{
	FOR_EACH_CHILD (child, type)
		if (dwarf_tag(&child) == DW_TAG_enumerator &&
		    scalar->notation.names.count < MOST_NAMES)
			notation_add_name(&scalar->notation,
					  low_bits(entry_number(&child, DW_AT_const_value),
						   8 * (uint32_t)type_bytes(type),
						   scalar->number_kind == LABEL_NEGATIVE),
					  type_name(&child));
}

/* Sets all but the steps. False if it is no number, or one that no label can hold. */
static bool describe_scalar(Dwarf_Die *type, struct compiled_value *scalar)
{
	int tag = type->addr ? dwarf_tag(type) : 0;
	Dwarf_Die base =
		tag == DW_TAG_enumeration_type && type_of(type).addr ? type_of(type) : *type;
	uint64_t size_bytes = type_bytes(type);

	*scalar = (struct compiled_value){VALUE_NUMBER, .notation.kind = NOTATION_POINTER};
	if (is_pointer(type))
		return true;
	if ((tag != DW_TAG_base_type && tag != DW_TAG_enumeration_type) || size_bytes == 0)
		return false;

	uint64_t encoding = entry_number(&base, DW_AT_encoding);

	scalar->notation.kind = NOTATION_PLAIN;
	if (encoding == DW_ATE_float) {
		scalar->number_kind = size_bytes == sizeof(float) ? LABEL_FLOAT : LABEL_DOUBLE;
		return size_bytes == sizeof(float) || size_bytes == sizeof(double);
	}
	if (encoding == DW_ATE_signed || encoding == DW_ATE_signed_char)
		scalar->number_kind = LABEL_NEGATIVE;
	if (tag == DW_TAG_enumeration_type) {
		scalar->notation.kind = NOTATION_ENUM;
		name_enumerators(type, scalar);
	} else if (encoding == DW_ATE_boolean) {
		scalar->notation.kind = NOTATION_BOOL;
	} else if (encoding == DW_ATE_UTF) {
		scalar->notation.kind = NOTATION_CODE_POINT;
	} else if (strcmp(type_name(type), "char") == 0) {
		scalar->notation.kind = NOTATION_CHARACTER;
	}
	return encoding != DW_ATE_complex_float;
}

static void read_wide(struct value *value, struct compiled_value *scalar)
{
	struct steps low = value_read(value, WORD_BYTES, false);

	value->at.offset += WORD_BYTES;

	struct steps high = value_read(value, WORD_BYTES, false);

	scalar->form = VALUE_WIDE;
	scalar->notation.element_kind = TAKE_LEAVING(scalar->number_kind, LABEL_UNSIGNED);
	scalar->steps = steps_of_pair(&high, &low);
}

static bool plan_sequence(struct sequence *sequence, struct reading_plan *plan)
{
	struct compiled_value element;
	uint64_t element_bytes = type_bytes(&sequence->element);

	*plan = plan_text(sequence->address, &sequence->count);
	if (sequence->is_padded)
		plan->value.form = VALUE_PADDED_STRING;
	if (!sequence->element.addr)
		return true;
	if (element_bytes > WORD_BYTES || !describe_scalar(&sequence->element, &element))
		return false;
	plan->value.notation = element.notation;
	plan->value.notation.element_bytes = (uint8_t)element_bytes;
	plan->value.notation.element_kind = (uint8_t)element.number_kind;
	steps_join_constant(&plan->length, STEP_MULTIPLY, element_bytes);
	return true;
}

static bool plan_variant_name(struct value *value, struct compiled_value *name)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free);
	uint64_t spare_tag;

	if (!list_variants(&value->type, &variants))
		return false;
	*name = (struct compiled_value){VALUE_NUMBER,
					.steps = value_tag(value, &variants, &spare_tag),
					.notation.kind = NOTATION_ENUM};
	VEC_FOR (variant, variants.list)
		notation_add_name(&name->notation, variant->has_tag ? variant->tag : spare_tag,
				  variant->member.name);
	return true;
}

static bool plan_in_layers(struct value *value, struct reading_plan *plan, int layers);

/* What has no label of its own goes by its address, or only by whether it is there. */
static bool plan_inside(struct value *value, struct reading_plan *plan, int layers)
{
	struct value inner = *value;

	if (!value_unwrap(&inner) || !plan_in_layers(&inner, plan, layers - 1))
		return false;
	*value = inner;
	return true;
}

static bool plan_in_layers(struct value *value, struct reading_plan *plan, int layers)
{
	Dwarf_Die target = type_of(&value->type);
	struct sequence sequence;

	*plan = (struct reading_plan){0};
	if (layers == 0)
		return false;
	if ((is_reference(&value->type) || is_option(&value->type)) &&
	    plan_inside(value, plan, layers))
		return true;
	if (is_pointer(&value->type) && is_character(&target) && !is_of_rust(&target)) {
		*plan = plan_plain_reading(value, TYPE_C_STRING);
		return true;
	}
	if (describe_scalar(&value->type, &plan->value)) {
		if (type_bytes(&value->type) > WORD_BYTES)
			read_wide(value, &plan->value);
		else
			plan->value.steps =
				read_scalar(value, &plan->value, type_bytes(&value->type));
		return true;
	}
	if (value_as_sequence(value, &sequence))
		return plan_sequence(&sequence, plan);
	return plan_variant_name(value, &plan->value) ||
	       (!is_option(&value->type) && plan_inside(value, plan, layers));
}

bool plan_reading(struct value *value, struct reading_plan *plan)
{
	return plan_in_layers(value, plan, MOST_LAYERS);
}
