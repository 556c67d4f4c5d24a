/* Reads a hit's arguments as numbers, labels and conditions. */
#pragma once

#include "core/hooks.h"

enum reading { READ_OK, READ_NOTHING, READ_FAILED };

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

	uint32_t spare_bits = (64 - 8 * size_bytes) & 63;

	raw <<= spare_bits;
	*value = arg->is_signed ? (uint64_t)((int64_t)raw >> spare_bits) : raw >> spare_bits;
	return true;
}

SHARED bool read_argument(struct hit *hit, const struct arg_spec *arg, uint64_t *value)
{
	return read_operand(hit, arg, is_mapped_operand(arg), value);
}

SHARED void label_set_number(struct label *label, enum label_kind kind, uint64_t number)
{
	label->kind = kind;
	label->length = sizeof(number);
	label->words[0] = number;
}

SHARED void label_set_text_length(struct label *label, uint64_t length)
{
	label->kind = length > MAX_LABEL_BYTES ? LABEL_CUT_TEXT : LABEL_TEXT;
	label->length = length > MAX_LABEL_BYTES ? MAX_LABEL_BYTES : length;
	label->words[LABEL_WORDS - 1] = 0;
}

SHARED enum label_kind number_kind(const struct arg_spec *arg, uint64_t number)
{
	if (arg->is_float)
		return arg->size_bytes == 4 ? LABEL_FLOAT : LABEL_DOUBLE;
	return arg->is_signed && (int64_t)number < 0 ? LABEL_NEGATIVE : LABEL_UNSIGNED;
}

SHARED enum reading read_text(struct hit *hit, const struct value_spec *spec, uint64_t address,
			      struct label *label)
{
	uint64_t length;

	if (spec->is_declared && address == 0)
		return READ_NOTHING;
	if (spec->form == VALUE_C_STRING)
		length = (uint64_t)hit_read_string(hit, label->text, address, spec->is_declared);
	else if (!read_argument(hit, &spec->length, &length))
		return READ_FAILED;
	if ((int64_t)length < 0)
		return READ_FAILED;

	if (spec->form == VALUE_SIZED_STRING && length > 0) {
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

/* A number fills its one word, and only BPF reads past a label's length. */
SHARED bool needs_zeros(const struct value_spec *spec)
{
#ifdef __bpf__
	return true;
#else
	return spec->form != VALUE_NUMBER && spec->form != VALUE_TID;
#endif
}

/* Fills all of `label` but its span. */
SHARED enum reading read_value(struct hit *hit, const struct value_spec *spec, struct label *label)
{
	uint64_t number;

	label->head = 0;
	if (needs_zeros(spec))
		for (uint32_t i = 0; i < LABEL_WORDS; i++)
			label->words[i] = 0;

	switch (spec->form) {
	case VALUE_NONE:
		return READ_NOTHING;
	case VALUE_PID:
		label_set_number(label, LABEL_UNSIGNED, hit_pid(hit));
		return READ_OK;
	case VALUE_TID:
		label_set_number(label, LABEL_UNSIGNED, hit_tid(hit));
		return READ_OK;
	case VALUE_COMM:
		hit_comm(hit, label->text);
		label->kind = LABEL_PADDED_TEXT;
		label->length = COMM_BYTES;
		return READ_OK;
	default:
		break;
	}
	if (!read_argument(hit, &spec->arg, &number))
		return READ_FAILED;
	if (spec->form != VALUE_NUMBER && spec->form != VALUE_SYMBOL)
		return read_text(hit, spec, number, label);
	label_set_number(
		label, spec->form == VALUE_SYMBOL ? LABEL_SYMBOL : number_kind(&spec->arg, number),
		number);
	return READ_OK;
}

/* Unequal texts have no order, and count as greater. */
SHARED enum ordering value_ordering(const struct label *value, const struct label *wanted)
{
	if (wanted->kind >= LABEL_TEXT)
		return label_equals(value, wanted) ? ORDER_EQUAL : ORDER_GREATER;
	if (value->kind != wanted->kind)
		return value->kind == LABEL_NEGATIVE ? ORDER_LESS : ORDER_GREATER;
	if (value->words[0] == wanted->words[0])
		return ORDER_EQUAL;
	return value->words[0] < wanted->words[0] ? ORDER_LESS : ORDER_GREATER;
}

SHARED bool conditions_hold(struct hit *hit, const struct site_spec *site)
{
	const struct hit_settings *settings = hit_settings(hit);
	struct label value;

	for (uint32_t i = 0; i < MAX_CONDITIONS && i < settings->condition_count; i++) {
		const struct condition *condition = &settings->conditions[i];
		enum reading reading = read_value(hit, &site->tested[i], &value);

		if (reading == READ_FAILED)
			hit_count(hit, site->span, COUNT_UNREADABLE, 1);
		if (reading != READ_OK ||
		    !(value_ordering(&value, &condition->wanted) & condition->accepted))
			return false;
	}
	return true;
}

SHARED bool site_gives_label(struct hit *hit, const struct site_spec *site)
{
	return hit_settings(hit)->is_labelled && site->label.form != VALUE_NONE;
}

SHARED uint32_t labelled_series(struct hit *hit, const struct site_spec *site, uint32_t span)
{
	struct label label;
	enum reading reading = read_value(hit, &site->label, &label);

	if (reading == READ_NOTHING)
		return span;
	if (reading == READ_FAILED) {
		hit_count(hit, span, COUNT_UNREADABLE, 1);
		return SERIES_UNREADABLE + span;
	}
	label.span = span;

	struct label_table *table = hit_labels(hit);
	uint32_t number = table ? label_intern(table, &label) : MAX_LABELS;

	return number < MAX_LABELS ? SERIES_LABEL + number : SERIES_OTHER + span;
}

SHARED uint32_t span_of_series(struct hit *hit, uint32_t series)
{
	struct label_table *table = series >= SERIES_LABEL ? hit_labels(hit) : NULL;

	return (table ? label_at(table, series - SERIES_LABEL)->span : series) % MAX_SPANS;
}
