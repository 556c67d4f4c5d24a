#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistr.h>
#include <uniwidth.h>

#include "base/memory.h"

enum { MAX_SUGGESTED_LENGTH = 255, ESCAPE_BYTES = 4 };

/* The length of the UTF-8 character at `bytes`, or 0 if there is none, or a NUL. */
static size_t decode(const char *bytes, size_t available, uint32_t *code)
{
	int length = u8_mbtoucr(code, (const uint8_t *)bytes, available);

	return length > 0 && *code ? (size_t)length : 0;
}

/* Controls, line separators, and the marks that reorder the text around them. */
static bool acts_on_terminal(uint32_t code)
{
	return code < 0x20 || (code >= 0x7f && code <= 0x9f) ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/* The byte that \xNN at `bytes` stands for, or -1. */
static int escaped_byte(const char *bytes, size_t available)
{
	static const char digits[] = "0123456789abcdef";
	const char *high = available >= ESCAPE_BYTES && bytes[0] == '\\' && bytes[1] == 'x'
				   ? strchr(digits, bytes[2] ?: '?')
				   : NULL;
	const char *low = high ? strchr(digits, bytes[3] ?: '?') : NULL;

	return low ? (int)((high - digits) * 16 + (low - digits)) : -1;
}

static bool is_ascii_control(int byte)
{
	return byte > 0 && byte < 0x80 && acts_on_terminal((uint32_t)byte);
}

/* Those that text_valid and the views escape, apart from ASCII's controls. */
static bool is_escaped_in_labels(int byte)
{
	return byte == 0 || byte >= 0x80 || byte == '\\' || byte == '(' || byte == ';';
}

enum escaping { FOR_VALIDITY, FOR_A_LABEL, FOR_A_TERMINAL };

/* A backslash is escaped only where it would pass for an escape, so that most stay as they are. */
static char *escape(const char *bytes, size_t length, enum escaping escaping)
{
	char *escaped = allocate(length + 1, ESCAPE_BYTES);
	char *out = escaped;

	for (size_t at = 0; at < length;) {
		uint32_t code;
		size_t size = decode(bytes + at, length - at, &code);
		int lookalike = escaped_byte(bytes + at, length - at);

		if (size == 0 || (escaping == FOR_A_LABEL && is_escaped_in_labels(lookalike)) ||
		    (escaping == FOR_A_TERMINAL &&
		     (acts_on_terminal(code) || is_ascii_control(lookalike)))) {
			out += snprintf(out, ESCAPE_BYTES + 1, "\\x%02x",
					(unsigned char)bytes[at++]);
		} else {
			out = mempcpy(out, bytes + at, size);
			at += size;
		}
	}
	return escaped;
}

char *text_valid(const char *bytes, size_t length)
{
	size_t ascii = 0;

	while (ascii < length && (unsigned char)(bytes[ascii] - 1) < 0x7f)
		ascii++;
	return ascii == length ? copy_bytes(bytes, length) : escape(bytes, length, FOR_VALIDITY);
}

char *text_of_label(const char *bytes, size_t length)
{
	return escape(bytes, length, FOR_A_LABEL);
}

char *text_printable(const char *text)
{
	return escape(text, strlen(text), FOR_A_TERMINAL);
}

/* Reads the escapes of one character that a terminal would act on. Returns its length, or 0. */
static size_t take_escaped_control(const char *text, char bytes[static 3])
{
	size_t count = 0;
	uint32_t code;

	for (int byte; count < 3 && (byte = escaped_byte(text, strnlen(text, ESCAPE_BYTES))) >= 0;
	     text += ESCAPE_BYTES)
		bytes[count++] = (char)byte;

	size_t size = count ? decode(bytes, count, &code) : 0;

	return size && acts_on_terminal(code) ? size : 0;
}

char *text_from_printable(const char *printable)
{
	char *text CLEANUP(free) = allocate(strlen(printable) + 1, 1);
	char *out = text;

	for (const char *at = printable; *at;) {
		const char *rest = text_after(at, "\\x5c");
		char bytes[ESCAPE_BYTES + 1];
		size_t size = take_escaped_control(at, bytes);

		if (rest)
			snprintf(bytes, sizeof(bytes), "\\%.3s", rest);
		if (rest && is_ascii_control(escaped_byte(bytes, strlen(bytes))))
			size = 1;
		out = mempcpy(out, size ? bytes : at, size ? size : 1);
		at += size ? size * ESCAPE_BYTES : 1;
	}
	return text_valid(text, strlen(text));
}

size_t text_whole_length(const char *bytes, size_t length)
{
	enum { INCOMPLETE = -2 };
	uint32_t code;

	for (size_t back = 1; back <= 3 && back <= length; back++)
		if (u8_mbtoucr(&code, (const uint8_t *)bytes + length - back, back) == INCOMPLETE)
			return length - back;
	return length;
}

/* Walks `text` while it fits in `*columns`, which becomes the columns used. */
static size_t measure(const char *text, size_t *columns)
{
	size_t length = strlen(text);
	size_t used = 0;
	size_t at = 0;

	while (at < length) {
		uint32_t code;
		size_t size = decode(text + at, length - at, &code);
		/* A control character has the width -1. */
		size_t width = (size_t)abs(uc_width(code, "UTF-8"));

		if (used + width > *columns)
			break;
		used += width;
		at += size ? size : 1;
	}
	*columns = used;
	return at;
}

size_t text_columns(const char *text)
{
	size_t columns = SIZE_MAX;

	measure(text, &columns);
	return columns;
}

size_t text_fitting_length(const char *text, size_t columns)
{
	return measure(text, &columns);
}

bool text_accept(const char **at, const char *token)
{
	const char *rest = text_after(*at + strspn(*at, " \t"), token);

	if (rest)
		*at = rest;
	return rest != NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text);
	size_t suffix_length = strlen(suffix);

	return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

int text_compare_optional(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) : (a != NULL) - (b != NULL);
}

char *text_trim(char *text)
{
	size_t length = strlen(text);

	while (length > 0 && isspace((unsigned char)text[length - 1]))
		text[--length] = '\0';
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

const char *path_basename(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

/* Levenshtein's distance, blind to letter case. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t length = strlen(b);
	size_t row[MAX_SUGGESTED_LENGTH + 1];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			bool differs =
				tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
			size_t replaced = diagonal + differs;

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
	size_t typed_length = strlen(suggestion->typed);

	if (typed_length > MAX_SUGGESTED_LENGTH || strlen(candidate) > MAX_SUGGESTED_LENGTH)
		return;

	size_t distance = edit_distance(suggestion->typed, candidate);
	bool is_near = distance <= MAX(2, typed_length / 2) ||
		       (typed_length >= 3 && strcasestr(candidate, suggestion->typed));

	if (is_near && (!suggestion->nearest || distance < suggestion->distance)) {
		suggestion->nearest = candidate;
		suggestion->distance = distance;
	}
}

struct digits_text grouped_digits(uint64_t number)
{
	struct digits_text grouped = {""};
	uint64_t scale = 1;

	while (number / scale >= 1000)
		scale *= 1000;
	for (size_t length = 0; scale > 0; scale /= 1000)
		length += (size_t)snprintf(grouped.text + length, sizeof(grouped.text) - length,
					   length ? ",%03u" : "%u",
					   (unsigned)(number / scale % 1000));
	return grouped;
}
