/* RFC 4180, with one row for each span and interval, and the fields of the JSON form. */
#include <string.h>

#include "base/text.h"
#include "view/record.h"
#include "view/view.h"

static json_t *row_new(const struct view *view, const struct snapshot *snapshot,
		       const struct tally *tally)
{
	json_t *row = record_new("interval", view->run.engine, snapshot, tally);
	int64_t interval_ns = view->run.interval_ns;

	json_object_del(row, "type");
	json_object_set_new(row, "interval",
			    interval_ns ? json_real((double)interval_ns / 1e9) : json_null());
	return row;
}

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

static void print_row(FILE *out, json_t *row, bool is_header)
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

static void begin(struct view *view, const struct run_info *run)
{
	print_row(view->out, row_new(view, &(struct snapshot){0}, &(struct tally){.span = ""}),
		  true);
}

static int show_interval(struct view *view, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	VEC_FOR (tally, interval->tallies)
		print_row(view->out, row_new(view, interval, *tally), false);
	return 0;
}

struct view *csv_view_new(void)
{
	static const struct view_ops ops = {.begin = begin, .interval = show_interval};
	struct view *view = NEW(struct view);

	view->ops = &ops;
	return view;
}
