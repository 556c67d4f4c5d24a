#include "view/comparison_table.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "view/table.h"

static const char *status_of(const struct compared_row *row)
{
	static const char *const doubts[] = {NULL, "too few calls to tell",
					     "too few intervals to tell", "within noise"};

	if (row->certainty != IS_CLEAR)
		return doubts[row->certainty];
	if (isnan(row->values[0]) || isnan(row->values[1]))
		return isnan(row->values[0]) ? "new" : "gone";
	return row->values[0] == row->values[1] ? "same" : "changed";
}

static json_t *json_figure(double value, enum figure_unit unit)
{
	if (!isfinite(value))
		return json_null();
	return unit >= FIGURE_RATE || fabs(value) >= 0x1p63 ? json_real(value)
							    : json_integer((json_int_t)value);
}

json_t *compared_object_new(const struct compared_row *row, double fail_above_percent)
{
	return checked(json_pack(
		"{ss ss ss so so so so ss sb sb}", "type", "cmp", "name", row->name, "metric",
		row->metric, "before", json_figure(row->values[0], row->unit), "after",
		json_figure(row->values[1], row->unit), "difference",
		json_figure(row_difference(row), row->unit), "percent",
		json_figure(row_percent(row), FIGURE_RATE), "status", status_of(row), "is_total",
		row->is_total, "is_regression", row_has_regressed(row, fail_above_percent)));
}

static struct time_text figure_text(double value, enum figure_unit unit, bool has_sign)
{
	const char *sign = value < 0 ? "-" : &"+"[!has_sign || value == 0];
	struct time_text figure = {"-"};

	if (isnan(value))
		return figure;
	if (unit == FIGURE_RATE)
		snprintf(figure.text, sizeof(figure.text), "%s%.1f/s", sign, fabs(value));
	else if (unit == FIGURE_MEAN)
		snprintf(figure.text, sizeof(figure.text), "%s%.2f", sign, fabs(value));
	else
		snprintf(figure.text, sizeof(figure.text), "%s%.40s", sign,
			 unit == FIGURE_NS
				 ? duration_text(fabs(value)).text
				 : grouped_digits((uint64_t)MIN(fabs(value), 0x1p63)).text);
	return figure;
}

/* In a code span, where only backticks and the table's bars mean anything. */
static void print_markdown_name(FILE *out, const char *name)
{
	size_t longest = 0;

	for (const char *at = name; (at = strchr(at, '`')); at += strspn(at, "`"))
		longest = MAX(longest, strspn(at, "`"));

	/* A code span ends only at as many backticks as began it. */
	char *fence CLEANUP(free) = memset(allocate(longest + 2, 1), '`', longest + 1);

	fprintf(out, "%s%s", fence, longest ? " " : "");
	for (; *name; name++)
		fprintf(out, "%s%c", *name == '|' ? "\\" : "", *name);
	fprintf(out, "%s%s", longest ? " " : "", fence);
}

struct printing {
	FILE *out;
	const struct comparison_style *style;
};

static json_t *object_of_row(void *context, const void *row)
{
	return compared_object_new(row, ((struct printing *)context)->style->fail_above_percent);
}

static void print_table_row(void *context, const void *source)
{
	const struct compared_row *row = source;
	const struct comparison_style *style = ((struct printing *)context)->style;
	FILE *out = ((struct printing *)context)->out;
	char *name CLEANUP(free) = text_printable(row->name);
	char *metric CLEANUP(free) = text_printable(row->metric);
	bool is_markdown = style->format == COMPARISON_MARKDOWN;
	const char *note = row_has_regressed(row, style->fail_above_percent) ? "REGRESSION" : NULL;
	char percent[32];

	if (row->certainty != IS_CLEAR)
		note = status_of(row);
	if (isnan(row_percent(row)))
		snprintf(percent, sizeof(percent), "%s", note ? "-" : status_of(row));
	else
		snprintf(percent, sizeof(percent), "%+.1f%%", MIN(row_percent(row), 1e9));
	fprintf(out, is_markdown ? "| %s | %s | %s | %s | " : "%15s %15s %15s %9s  ",
		figure_text(row->values[0], row->unit, false).text,
		figure_text(row->values[1], row->unit, false).text,
		figure_text(row_difference(row), row->unit, true).text, percent);
	if (is_markdown)
		print_markdown_name(out, name);
	else
		fputs(name, out);
	if (row->is_total || row->is_of_span) {
		fputc(' ', out);
		if (is_markdown)
			print_markdown_name(out, metric);
		else
			fputs(metric, out);
	}
	if (note)
		fprintf(out, " (%s)", note);
	fputs(is_markdown ? " |\n" : "\n", out);
}

void print_comparison(FILE *out, const struct comparison *comparison,
		      const struct comparison_style *style)
{
	static const enum format formats[] = {[COMPARISON_TEXT] = FORMAT_TEXT,
					      [COMPARISON_MARKDOWN] = FORMAT_TEXT,
					      [COMPARISON_JSON] = FORMAT_JSON,
					      [COMPARISON_CSV] = FORMAT_CSV};
	struct table_writer writer = {out,  formats[style->format], print_table_row,
				      NULL, object_of_row,	    &(struct printing){out, style},
				      false};
	bool is_for_people = writer.format == FORMAT_TEXT;
	size_t shown = 0;
	size_t hidden = 0;

	if (style->format == COMPARISON_MARKDOWN)
		fputs("| before | after | difference | percent | name |\n|--:|--:|--:|--:|:--|\n",
		      out);
	else if (style->format == COMPARISON_TEXT)
		fprintf(out, "%15s %15s %15s %9s  %s\n", "before", "after", "difference", "percent",
			"name");
	table_write_header(&writer, &(struct compared_row){.name = "", .metric = ""});
	VEC_FOR (row, comparison->rows) {
		bool is_dull =
			is_for_people && !row->is_of_span && row->values[0] == row->values[1];

		if (!row->is_total &&
		    (is_dull || (style->row_limit && shown++ >= style->row_limit)))
			hidden += is_for_people;
		else
			table_write_row(&writer, row);
	}
	if (hidden)
		fprintf(out,
			hidden == 1 ? "\n%zu row with a smaller change or none is not shown.\n"
				    : "\n%zu rows with smaller changes or none are not shown.\n",
			hidden);
}
