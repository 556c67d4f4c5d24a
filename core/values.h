/* Reads a hit's values as numbers, labels and conditions. */
#pragma once

#include "core/hooks.h"

/* `is_mapped` if any memory that it names is known to be. */
SHARED bool read_operand(struct hit *hit, const struct arg_spec *arg, bool is_mapped,
			 uint64_t *value)
{
	uint64_t size_bytes = arg->size_bytes;
	uint64_t raw = (uint64_t)arg->offset;

	if (arg->kind == ARG_UNREADABLE || size_bytes > 8)
		return false;
	if (arg->kind == ARG_REGISTER)
		raw = hit_register(hit, arg->base) >> (arg->shift & 63);
	if (arg->kind == ARG_MEMORY) {
		uint64_t address = raw + hit_register(hit, arg->base) +
				   (hit_register(hit, arg->index) << (arg->shift & 63));

		uint64_t read_bytes = size_bytes;

		/* The verifier of Linux 6.1 forgets the bound of a value that was spilled. */
		OPAQUE(read_bytes);
		if (read_bytes > 8 ||
		    !hit_read(hit, &raw, (uint32_t)read_bytes, address, is_mapped))
			return false;
	}
	*value = low_bits(raw, 8 * (uint32_t)size_bytes, arg->is_signed);
	return true;
}

SHARED bool read_argument(struct hit *hit, const struct arg_spec *arg, uint64_t *value)
{
	return read_operand(hit, arg, is_mapped_operand(arg), value);
}

SHARED enum value_reading take_step(struct hit *hit, const struct site_values *values,
				    struct value_stack *stack)
{
	uint64_t index = stack->next_step++;

	OPAQUE(index);

	struct value_step step = values->steps[index % MAX_SITE_STEPS];
	uint64_t offset = (uint64_t)(int64_t)step.number;
	uint64_t size_bytes = step.detail;
	uint64_t number = 0;

	if (step.kind == STEP_REGISTER) {
		number = step.detail == ADDRESS_OF_RESULT
				 ? find_result_address(hit_result_addresses(hit, false),
						       hit_register(hit, STACK_POINTER))
				 : hit_value_register(hit, step.detail);
		value_stack_push(stack, number + offset);
		return READ_OK;
	}
	if (step.kind != STEP_LOAD)
		return compute_step(stack, step);
	OPAQUE(size_bytes);
	if (size_bytes > 8 ||
	    !hit_read(hit, &number, (uint32_t)size_bytes, stack->items[0] + offset, step.is_mapped))
		return READ_FAILED;
	stack->items[0] = low_bits(number, 8 * (uint32_t)size_bytes, step.is_signed);
	return READ_OK;
}

SHARED enum value_reading take_steps(struct hit *hit, const struct site_values *values,
				     const struct value_spec *spec, struct value_stack *stack)
{
	enum value_reading reading = READ_OK;
	uint32_t end = spec->first_step + spec->step_count;

	stack->next_step = spec->first_step;
	for (uint32_t i = 0; i < MAX_VALUE_STEPS && stack->next_step < end && !reading; i++)
		reading = hit_take_step(hit, values, stack);
	return reading;
}

SHARED void label_set_number(struct label *label, enum label_kind kind, uint64_t number)
{
	label->kind = kind == LABEL_NEGATIVE && (int64_t)number >= 0 ? LABEL_UNSIGNED : kind;
	label->length = sizeof(number);
	label->words[0] = number;
}

SHARED void label_set_text_length(struct label *label, uint64_t length)
{
	label->kind = length > MAX_LABEL_BYTES ? LABEL_CUT_TEXT : LABEL_TEXT;
	label->length = length > MAX_LABEL_BYTES ? MAX_LABEL_BYTES : length;
	label->words[LABEL_WORDS - 1] = 0;
}

/* How many bytes at its start lie in the range, or outside it. */
VERIFIED_ONCE uint64_t label_run_length(const struct label *label, uint32_t lowest,
					uint32_t highest, bool is_inside)
{
	uint32_t at = 0;

	while (label && at < MAX_LABEL_BYTES && at < label->length &&
	       ((uint8_t)label->text[at] - lowest <= highest - lowest) == is_inside)
		at++;
	return at;
}

VERIFIED_ONCE int label_end_at(struct label *label, uint64_t length)
{
	if (!label || length >= label->length)
		return 0;
	for (uint64_t i = 0; i < LABEL_WORDS; i++)
		if (length < 8 * i + 8)
			label->words[i] &= length > 8 * i ? (1ULL << 8 * (length % 8)) - 1 : 0;
	label_set_text_length(label, length);
	return 0;
}

SHARED enum value_reading read_bytes(struct hit *hit, const struct value_spec *spec,
				     uint64_t address, uint64_t length, struct label *label)
{
	if (spec->form == VALUE_C_STRING)
		length = (uint64_t)hit_read_string(hit, label->text, address, spec->is_declared);
	if ((int64_t)length < 0)
		return READ_FAILED;
	if (spec->form != VALUE_C_STRING && length > 0) {
		uint64_t size = length;

		OPAQUE(size);
		if (size > MAX_LABEL_BYTES)
			size = MAX_LABEL_BYTES;
		if (!hit_read(hit, label->text, (uint32_t)size, address, spec->is_declared))
			return READ_FAILED;
	}
	label_set_text_length(label, length);
	return READ_OK;
}

SHARED void label_clear(struct label *label)
{
	for (uint32_t i = 0; i < LABEL_WORDS; i++)
		label->words[i] = 0;
}

/* The same, but one function for the verifier, however often it is called. */
VERIFIED_ONCE int label_wipe(struct label *label)
{
	if (label)
		label_clear(label);
	return 0;
}

/* One that is cut counts as a byte longer than a label. */
SHARED void take_length(const struct value_spec *spec, struct label *label)
{
	uint64_t length = label->length + (label->kind == LABEL_CUT_TEXT);

	label_wipe(label);
	label_set_number(label, LABEL_UNSIGNED, spec->takes_bucket ? highest_bit(length) : length);
}

SHARED enum value_reading read_text(struct hit *hit, const struct value_spec *spec,
				    uint64_t address, uint64_t length, struct label *label)
{
	uint64_t blanks = 0;

	if (spec->is_declared && address == 0)
		return READ_NOTHING;
	/* The second round begins at the first word. */
	for (uint32_t round = 0; round < 2; round++) {
		label_wipe(label);
		if (read_bytes(hit, spec, address + blanks, length - blanks, label) != READ_OK)
			return READ_FAILED;
		blanks = spec->takes_word ? label_run_length(label, 1, ' ', true) : 0;
		if (!blanks)
			break;
	}
	if (spec->takes_word || spec->form == VALUE_PADDED_STRING)
		label_end_at(label, label_run_length(label, 0, spec->takes_word ? ' ' : 0, false));
	if (spec->takes_length)
		take_length(spec, label);
	return READ_OK;
}

SHARED enum value_reading read_context(struct hit *hit, enum value_form form, struct label *label)
{
	if (form == VALUE_NONE)
		return READ_NOTHING;
	if (form != VALUE_COMM) {
		label_set_number(label, LABEL_UNSIGNED,
				 form == VALUE_PID ? hit_pid(hit) : hit_tid(hit));
		return READ_OK;
	}
	label_wipe(label);
	hit_comm(hit, label->text);
	label->kind = LABEL_PADDED_TEXT;
	label->length = COMM_BYTES;
	return READ_OK;
}

/* Fills all of `label` but its span. Never READ_ABSENT, which is a label too. */
SHARED enum value_reading read_value(struct hit *hit, const struct site_values *values,
				     const struct value_spec *spec, struct label *label)
{
	struct value_stack stack = {0};

	label->head = 0;
	label->notation = spec->notation;
#ifdef __bpf__
	/* Only BPF reads past a label's length. */
	label_wipe(label);
#endif
	if (spec->form < VALUE_NUMBER)
		return read_context(hit, spec->form, label);

	enum value_reading reading = take_steps(hit, values, spec, &stack);

	if (reading == READ_ABSENT)
		label_set_number(label, LABEL_ABSENT, stack.items[0]);
	if (reading != READ_OK)
		return reading == READ_ABSENT ? READ_OK : reading;
	if (spec->form == VALUE_FILE) {
		label_wipe(label);
		return hit_name_file(hit, (int)stack.items[0], stack.items[1], label);
	}
	if (spec->form >= VALUE_C_STRING)
		return read_text(hit, spec,
				 spec->form == VALUE_C_STRING ? stack.items[0] : stack.items[1],
				 stack.items[0], label);
	label_set_number(label, spec->number_kind, stack.items[0]);
	if (spec->form == VALUE_WIDE) {
		label->length = 2 * sizeof(uint64_t);
		label->words[1] = stack.items[1];
	}
	return READ_OK;
}

/* As an integer that sorts as the float does. Both zeros are one. */
SHARED enum ordering float_ordering(uint64_t value, uint64_t wanted, bool is_double)
{
	uint64_t sign = is_double ? 1ULL << 63 : 1ULL << 31;
	uint64_t infinity = is_double ? 0x7ffULL << 52 : 0xffULL << 23;
	int64_t left = value & sign ? (int64_t)(sign - value) : (int64_t)value;
	int64_t right = wanted & sign ? (int64_t)(sign - wanted) : (int64_t)wanted;

	if ((value & ~sign) > infinity)
		return ORDER_NONE;
	if (left == right)
		return ORDER_EQUAL;
	return left < right ? ORDER_LESS : ORDER_GREATER;
}

SHARED enum ordering number_ordering(const struct label *value, enum label_kind kind,
				     uint64_t wanted)
{
	if (value->kind <= LABEL_NEGATIVE && kind <= LABEL_NEGATIVE && value->kind != kind)
		return value->kind == LABEL_NEGATIVE ? ORDER_LESS : ORDER_GREATER;
	if (value->kind != kind)
		return ORDER_NONE;
	if (kind == LABEL_FLOAT || kind == LABEL_DOUBLE)
		return float_ordering(value->words[0], wanted, kind == LABEL_DOUBLE);
	if (value->words[0] == wanted)
		return ORDER_EQUAL;
	return value->words[0] < wanted ? ORDER_LESS : ORDER_GREATER;
}

/* In BPF its loop would fill a frame that has the deepest calls below it. */
VERIFIED_ONCE uint32_t number_of_label(struct label_table *table, const struct label *label)
{
	return table && label ? label_intern(table, label) : MAX_LABELS;
}

#ifdef __bpf__
/* The same. The settings are read-only, and so cannot be passed. */
VERIFIED_ONCE int is_wanted_label(const struct label *label, uint64_t number)
{
	OPAQUE(number);
	return label && number < MAX_CONDITIONS &&
	       label_equals(label, &hit_settings(NULL)->conditions[number].wanted);
}
#endif

SHARED enum ordering value_ordering(struct label *value, const struct site_test *test,
				    const struct condition *conditions, uint32_t number)
{
	if (test->wanted_kind < LABEL_TEXT)
		return number_ordering(value, test->wanted_kind, test->wanted);
	value->notation = 0;
#ifdef __bpf__
	return is_wanted_label(value, number) ? ORDER_EQUAL : ORDER_NONE;
#else
	return label_equals(value, &conditions[number].wanted) ? ORDER_EQUAL : ORDER_NONE;
#endif
}

/* `value` is room to work in. */
SHARED bool conditions_hold(struct hit *hit, const struct site_spec *site, uint32_t span,
			    bool is_at_end, struct label *value)
{
	const struct hit_settings *settings = hit_settings(hit);

	for (uint32_t i = 0; i < MAX_CONDITIONS && i < settings->condition_count; i++) {
		const struct condition *condition = &settings->conditions[i];

		if (condition->is_at_end != is_at_end && site->role != ROLE_INSTANT)
			continue;

		enum value_reading reading = hit_read_value(hit, site, VALUE_OF_TEST + i, value);

		if (reading == READ_FAILED)
			hit_count(hit, span, COUNT_UNREADABLE, 1);
		if (reading != READ_OK ||
		    !(value_ordering(value, &site->values.tests[i], settings->conditions, i) &
		      condition->accepted))
			return false;
	}
	return true;
}

SHARED bool site_gives_label(struct hit *hit, const struct site_spec *site, bool is_at_end)
{
	return hit_settings(hit)->is_labelled && label_of(site)->form != VALUE_NONE &&
	       label_of(site)->is_at_end == is_at_end;
}

/* `label` is room to work in. */
SHARED uint32_t labelled_series(struct hit *hit, const struct site_spec *site, uint32_t span,
				struct label *label)
{
	enum value_reading reading = hit_read_value(hit, site, VALUE_OF_LABEL, label);

	if (reading == READ_NOTHING)
		return span;
	if (reading == READ_FAILED) {
		hit_count(hit, span, COUNT_UNREADABLE, 1);
		return SERIES_UNREADABLE + span;
	}
	label->span = span;

	uint32_t number = number_of_label(hit_labels(hit), label);

	return number < MAX_LABELS ? SERIES_LABEL + number : SERIES_OTHER + span;
}

/* A text is known by its hash, so one that is cut could pass for another. `label` is room to work
 * in. */
SHARED bool read_key_value(struct hit *hit, const struct site_spec *site, uint64_t *key,
			   struct label *label)
{
	if (hit_read_value(hit, site, VALUE_OF_KEY, label) != READ_OK ||
	    label->kind == LABEL_CUT_TEXT)
		return false;
	label->notation = 0;
	*key = label->length == sizeof(*key) && label->kind < LABEL_ABSENT ? label->words[0]
									   : label_hash(label);
	return true;
}

/* `label` is room to work in. */
SHARED void keep_value(struct hit *hit, const struct site_spec *site, uint32_t number,
		       struct kept_value *kept, struct label *label)
{
	if (hit_read_value(hit, site, VALUE_OF_KEPT + number, label) != READ_OK)
		label_set_number(label, LABEL_UNREAD, 0);
	if (label->length > sizeof(kept->words)) {
		label->kind = LABEL_CUT_TEXT;
		label->length = sizeof(kept->words);
	}
	label->span = site->values.kept_names[number];
	kept->head = label->head;
	for (uint32_t i = 0; i < KEPT_WORDS && i < label_words(label); i++)
		kept->words[i] = label->words[i];
}

SHARED void note_result_address(struct hit *hit, const struct site_spec *site)
{
	if (site->values.keeps_result_address)
		keep_result_address(hit_result_addresses(hit, true),
				    hit_value_register(hit, STACK_POINTER),
				    hit_register(hit, RESULT_ADDRESS_REGISTER));
}

SHARED uint32_t span_of_series(struct hit *hit, uint32_t series)
{
	struct label_table *table = series >= SERIES_LABEL ? hit_labels(hit) : NULL;

	return (table ? label_at(table, series - SERIES_LABEL)->span : series) % MAX_SPANS;
}
