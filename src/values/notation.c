#include "values/notation.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistr.h>

#include "base/system_names.h"
#include "base/text.h"

enum { HIGHEST_ERRNO = 4095, MOST_NAMES_SHOWN = 12 };

void notation_add_name(struct notation *notation, uint64_t number, const char *name)
{
	*VEC_ADD(notation->names) =
		(struct notation_name){number, text_of_label(name, strlen(name))};
}

void notation_free(struct notation *notation)
{
	VEC_FOR (name, notation->names)
		free(name->name);
	VEC_FREE(notation->names);
}

bool notation_table_add(struct notation_table *table, struct notation *notation, uint16_t *number)
{
	uint64_t hash = bytes_hash(
		(const char[]){(char)notation->kind, (char)notation->options,
			       (char)notation->may_be_none, (char)notation->may_be_null,
			       (char)notation->element_bytes, (char)notation->element_kind},
		6);
	struct notation given CLEANUP_IN_PLACE(notation_free) =
		TAKE_LEAVING(*notation, (struct notation){0});

	*number = 0;
	if (!given.kind && !given.options && !given.may_be_null && !given.element_bytes &&
	    !given.element_kind)
		return true;
	VEC_FOR (name, given.names)
		hash = hash_mix(hash_mix(hash, name->number), name_hash(name->name));
	if (!int_map_get(&table->numbers, hash) && table->notations.count < UINT16_MAX) {
		*VEC_ADD(table->notations) = TAKE_LEAVING(given, (struct notation){0});
		*int_map_place(&table->numbers, hash) = table->notations.count;
	}
	return (*number = (uint16_t)int_map_get(&table->numbers, hash));
}

void notation_table_free(struct notation_table *table)
{
	VEC_FOR (notation, table->notations)
		notation_free(notation);
	VEC_FREE(table->notations);
	int_map_free(&table->numbers);
	name_table_free(&table->names);
}

/* The shortest text that reads back as the same number. */
static char *float_text(uint64_t bits, bool is_narrow)
{
	char text[32];
	double value;
	float narrow;

	memcpy(&value, &bits, sizeof(value));
	memcpy(&narrow, &bits, sizeof(narrow));
	if (is_narrow)
		value = narrow;
	for (int digits = 6; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, value);
		if (is_narrow ? strtof(text, NULL) == narrow : strtod(text, NULL) == value)
			break;
	}
	return copy_string(text);
}

static char *wide_text(const struct label *label, bool is_signed)
{
	unsigned __int128 number = (unsigned __int128)label->words[1] << 64 | label->words[0];
	bool is_negative = is_signed && (int64_t)label->words[1] < 0;
	char digits[48] = "";
	char *at = digits + sizeof(digits) - 1;

	for (number = is_negative ? -number : number; !*at || number; number /= 10)
		*--at = (char)('0' + number % 10);
	return format_string("%s%s", is_negative ? "-" : "", at);
}

static bool is_bucket(const struct notation *notation)
{
	return notation->kind == NOTATION_BUCKET || notation->kind == NOTATION_TEXT_BUCKET;
}

static char *number_text(const struct notation *notation, enum label_kind kind, uint64_t number)
{
	uint8_t bytes[8] = {(uint8_t)number};
	int length = notation->kind == NOTATION_CODE_POINT && number <= UINT32_MAX
			     ? u8_uctomb(bytes, (ucs4_t)number, sizeof(bytes))
			     : notation->kind == NOTATION_CHARACTER;

	if (kind == LABEL_FLOAT || kind == LABEL_DOUBLE)
		return float_text(number, kind == LABEL_FLOAT);
	if (length > 0)
		return text_of_label((const char *)bytes, (size_t)length);
	VEC_FOR (name, notation->names)
		if (name->number == number)
			return copy_string(name->name);
	if (notation->kind == NOTATION_BOOL)
		return copy_string(number ? "true" : "false");
	if (notation->kind == NOTATION_OPAQUE)
		return copy_string("{...}");
	if (notation->kind == NOTATION_POINTER)
		return number ? format_string("%#" PRIx64, number) : copy_string("NULL");
	if (notation->kind == NOTATION_ERRNO && number - 1 < HIGHEST_ERRNO &&
	    errno_name((int)number))
		return copy_string(errno_name((int)number));
	if (notation->kind == NOTATION_TEXT_LENGTH && number > MAX_LABEL_BYTES)
		return format_string(">%d", MAX_LABEL_BYTES);
	if (notation->kind == NOTATION_TEXT_BUCKET && number == MAX_LABEL_BYTES)
		return format_string(">=%d", MAX_LABEL_BYTES);
	if (is_bucket(notation) && number >> 63)
		return copy_string(kind == LABEL_NEGATIVE ? "<0" : ">=9223372036854775808");
	if (is_bucket(notation) && number > 1)
		return format_string("%" PRIu64 "..%" PRIu64, number, 2 * number - 1);
	return kind == LABEL_NEGATIVE ? format_string("%" PRId64, (int64_t)number)
				      : format_string("%" PRIu64, number);
}

static char *list_text(const struct notation *notation, const struct label *label, size_t length)
{
	char *text CLEANUP(free) = copy_string("");

	for (size_t at = 0; at + notation->element_bytes <= length; at += notation->element_bytes) {
		uint64_t bits = 0;

		memcpy(&bits, label->text + at, notation->element_bytes);

		char *element CLEANUP(free) =
			number_text(notation, notation->element_kind,
				    low_bits(bits, 8 * notation->element_bytes,
					     notation->element_kind == LABEL_NEGATIVE));

		free(TAKE_LEAVING(text, format_string("%s%s%s", text, at ? ", " : "", element)));
	}
	return format_string("[%s%s]", text, label->kind == LABEL_CUT_TEXT ? ", ..." : "");
}

/* A program's own "(other)" is not ours. */
static char *whole_text(const char *bytes, size_t length)
{
	char *text CLEANUP(free) = text_of_label(bytes, length);

	if (strcmp(text, LABEL_OTHER) == 0 || strcmp(text, LABEL_UNREADABLE) == 0)
		return format_string("\\x28%s", text + 1);
	return TAKE(text);
}

static char *inner_text(const struct notation *notation, const struct label *label)
{
	size_t length = MIN(label->length, MAX_LABEL_BYTES);

	if (label->kind == LABEL_ABSENT)
		return copy_string(label->words[0] >= notation->options && notation->may_be_null
					   ? "NULL"
					   : "None");
	if (label->kind <= LABEL_NEGATIVE && length > sizeof(uint64_t))
		return wide_text(label, notation->element_kind == LABEL_NEGATIVE);
	if (label->kind < LABEL_TEXT)
		return number_text(notation, label->kind, label->words[0]);
	if (notation->element_bytes)
		return list_text(notation, label, length);
	if (label->kind == LABEL_PADDED_TEXT)
		length = strnlen(label->text, length);
	if (label->kind != LABEL_CUT_TEXT)
		return whole_text(label->text, length);

	char *start CLEANUP(free) =
		text_of_label(label->text, text_whole_length(label->text, length));

	return format_string("%s...", start);
}

static const struct notation *notation_of(const struct notation_table *table,
					  const struct label *label)
{
	static const struct notation plain;

	return label->notation - 1U < table->notations.count
		       ? &table->notations.items[label->notation - 1]
		       : &plain;
}

char *label_text(const struct notation_table *table, const struct label *label)
{
	const struct notation *notation = notation_of(table, label);
	char *text = inner_text(notation, label);

	for (uint64_t i = 0;
	     i < notation->options && (label->kind != LABEL_ABSENT || i < label->words[0]); i++)
		free(TAKE_LEAVING(text, format_string("Some(%s)", text)));
	return text;
}

struct named_value name_kept_value(const struct notation_table *table,
				   const struct kept_value *kept)
{
	struct label label = {.head = kept->head};

	memcpy(label.words, kept->words, sizeof(kept->words));
	label.length = MIN(label.length, sizeof(kept->words));

	const struct notation *notation = notation_of(table, &label);

	return (struct named_value){copy_string(label.span < table->names.texts.count
							? name_text(&table->names, label.span)
							: "?"),
				    label.kind == LABEL_UNREAD ? NULL : label_text(table, &label),
				    label.kind >= LABEL_TEXT && !notation->element_bytes &&
					    !notation->options};
}

static const char *read_integer(const char *text, struct site_test *test)
{
	bool is_negative = text_accept(&text, "-");
	int base = text_accept(&text, "0x") || text_accept(&text, "0X") ? 16 : 10;
	char *end;

	errno = 0;

	uint64_t magnitude = strtoull(text, &end, base);

	if (!isxdigit((unsigned char)*text) || end == text || *end)
		return "a whole number; to compare text, write str:arg0 == \"text\"";
	if (errno != 0 || (is_negative && magnitude > (uint64_t)INT64_MAX + 1))
		return "a number that fits in 64 bits";
	*test = (struct site_test){is_negative ? -magnitude : magnitude,
				   is_negative && magnitude ? LABEL_NEGATIVE : LABEL_UNSIGNED};
	return NULL;
}

static const char *read_float(const char *text, enum label_kind kind, struct site_test *test)
{
	char *end;
	double value = strtod(text, &end);
	float narrow = strtof(text, NULL);

	*test = (struct site_test){0, kind};
	if (kind == LABEL_FLOAT)
		memcpy(&test->wanted, &narrow, sizeof(narrow));
	else
		memcpy(&test->wanted, &value, sizeof(value));
	return end == text || *end || isnan(value) ? "a number" : NULL;
}

/* An enum's name may have its type's path before it. */
static bool read_name(const struct notation *notation, const char *text, bool is_quoted,
		      uint64_t *number)
{
	const char *name = (strrchr(text, ':') ?: text - 1) + 1;
	ucs4_t code;

	VEC_FOR (known, notation->names)
		if (*number = known->number, strcmp(known->name, name) == 0)
			return true;
	for (*number = 1; notation->kind == NOTATION_ERRNO && *number <= HIGHEST_ERRNO; ++*number)
		if (text_compare_optional(errno_name((int)*number), text) == 0)
			return true;
	if ((notation->kind == NOTATION_CHARACTER || notation->kind == NOTATION_CODE_POINT) &&
	    *text && (is_quoted || !isdigit((unsigned char)*text)) &&
	    !text[u8_mbtouc(&code, (const uint8_t *)text, strlen(text))]) {
		*number = code;
		return true;
	}
	*number = strcmp(text, "true") == 0;
	return notation->kind == NOTATION_BOOL
		       ? *number || strcmp(text, "false") == 0
		       : notation->kind == NOTATION_POINTER &&
				 (strcmp(text, "NULL") == 0 || strcmp(text, "nullptr") == 0);
}

static char *list_of_names(const struct notation *notation)
{
	char *list = copy_string("one of");

	for (size_t i = 0; i < MIN(notation->names.count, MOST_NAMES_SHOWN + 1); i++)
		free(TAKE_LEAVING(list,
				  format_string("%s%s %s", list, i ? "," : "",
						i < MOST_NAMES_SHOWN ? notation->names.items[i].name
								     : "...")));
	return list;
}

char *notation_read_wanted(const struct notation *notation, enum label_kind kind, const char *text,
			   bool is_quoted, struct site_test *test)
{
	const char *expected = NULL;

	*test = (struct site_test){0, LABEL_ABSENT};
	if (!is_quoted && strcmp(text, "None") == 0 && notation->may_be_none)
		return NULL;
	test->wanted = notation->options;
	if (!is_quoted && notation->may_be_null && strcmp(text, "NULL") == 0)
		return NULL;
	*test = (struct site_test){0, kind};
	if (notation->element_bytes || notation->kind == NOTATION_OPAQUE)
		return copy_string("one element of the list, as in x[0], or its len(x)");
	if (kind == LABEL_TEXT)
		return NULL;
	if (kind == LABEL_FLOAT || kind == LABEL_DOUBLE)
		expected = read_float(text, kind, test);
	else if (!read_name(notation, text, is_quoted, &test->wanted))
		expected = read_integer(text, test);
	else if ((int64_t)test->wanted >= 0)
		test->wanted_kind = LABEL_UNSIGNED;
	if (!expected && is_bucket(notation) && test->wanted >= 64)
		expected = "a power of two's exponent, from 0 to 63";
	else if (!expected && is_bucket(notation))
		test->wanted = 1ULL << test->wanted;
	if (!expected && test->wanted_kind == LABEL_UNSIGNED && test->wanted > MAX_LABEL_BYTES &&
	    (notation->kind == NOTATION_TEXT_LENGTH || notation->kind == NOTATION_TEXT_BUCKET))
		expected = "a length of at most 128, since no more of a C string is read";
	if (expected && notation->kind == NOTATION_ENUM)
		return list_of_names(notation);
	if (expected && notation->kind == NOTATION_BOOL)
		expected = "true or false";
	if (expected && notation->kind == NOTATION_ERRNO)
		expected = "a name such as ENOENT, or 0";
	return expected ? copy_string(expected) : NULL;
}
