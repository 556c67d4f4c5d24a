#include "view/csv_row.h"

#include <string.h>

#include "base/text.h"
#include "view/objects.h"

static bool is_negative_number(const char *text)
{
	char *end;

	if (text[0] != '-' || text[1 + strspn(text + 1, "0123456789.e+-")])
		return false;
	(void)strtod(text, &end);
	return !*end && end != text;
}

/* A spreadsheet would run such a text as a formula, unless an apostrophe comes first. */
static bool needs_apostrophe(const char *text)
{
	char first = text[strspn(text, " ")];

	return !*text || (first && strchr("=+-@'", first) && !is_negative_number(text));
}

static void print_cell(FILE *out, const json_t *value)
{
	if (json_is_null(value))
		return;

	bool is_text = json_is_string(value);
	char *text CLEANUP(free) =
		is_text ? text_printable(json_string_value(value)) : json_text(value);
	const char *quote =
		strpbrk(text, ",;\"") || *text == ' ' || text_ends_with(text, " ") ? "\"" : "";

	fprintf(out, "%s%s", quote, is_text && needs_apostrophe(text) ? "'" : "");
	for (const char *at = text; *at; at++) {
		if (*at == '"')
			fputc('"', out);
		fputc(*at, out);
	}
	fputs(quote, out);
}

void csv_print_row(FILE *out, json_t *row, bool is_header)
{
	const char *separator = "";
	const char *key;
	json_t *value;

	json_object_foreach (row, key, value) {
		fprintf(out, "%s%s", separator, is_header ? key : "");
		if (!is_header)
			print_cell(out, value);
		separator = ",";
	}
	fputs("\r\n", out);
	json_decref(row);
}
