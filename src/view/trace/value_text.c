#include "view/trace/value_text.h"

#include "base/text.h"
#include "view/trace/trace_text.h"

/* Most values need no escape in any output, and an escape takes an allocation. */
static bool is_plain(const char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\')
			return false;
	return true;
}

static void print_escaped(struct printer *printer, const char *text)
{
	char *printable CLEANUP(free) = is_plain(text) ? NULL : text_printable(text);

	text = printable ?: text;
	for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
		print_bytes(printer, text, (size_t)(quote - text));
		print_text(printer, "\\x22");
	}
	print_text(printer, text);
}

static void print_value(struct printer *printer, const struct call_value *value)
{
	const char *quote = value->form == FORM_TEXT ? "\"" : "";

	print_text(printer, quote);
	print_escaped(printer, value->form == FORM_UNREAD     ? "?"
			       : value->form == FORM_ELLIPSIS ? "..."
							      : value->text);
	print_text(printer, quote);
}

static void print_list(struct printer *printer, const struct call_values *values, bool is_at_end)
{
	const char *separator = "";

	CALL_VALUES_FOR (value, values, is_at_end) {
		print_text(printer, TAKE_LEAVING(separator, ", "));
		if (value.form != FORM_ELLIPSIS) {
			print_escaped(printer, value.name);
			print_text(printer, " = ");
		}
		print_value(printer, &value);
	}
}

void print_arguments(struct printer *printer, const struct call_values *values)
{
	print_text(printer, values ? "(" : "(...");
	print_list(printer, values, false);
	print_text(printer, ")");
}

void print_result(struct printer *printer, const struct call_values *values)
{
	struct call_value first;
	size_t at = 0;

	if (!call_values_next(values, true, &at, &first))
		return;
	print_text(printer, " = ");
	if (at == values->size && strcmp(first.name, RESULT_NAME) == 0) {
		print_value(printer, &first);
		return;
	}
	print_text(printer, "{");
	print_list(printer, values, true);
	print_text(printer, "}");
}

static void print_json_string(struct printer *printer, const char *prefix, const char *text)
{
	char *quoted CLEANUP(free) = is_plain(text) ? NULL : json_quoted(text);

	print_text(printer, "\"");
	print_text(printer, prefix);
	print_text(printer, quoted ? quoted + 1 : text);
	print_text(printer, quoted ? "" : "\"");
}

/* As the options name a value, so that no two share a key. */
static const char *prefix_of(const struct call_value *value)
{
	bool is_result = strcmp(value->name, RESULT_NAME) == 0;

	if (value->is_at_end)
		return is_result ? "" : "end:";
	return is_result || strcmp(value->name, "end") == 0 ? "arg:" : "";
}

static void print_member(struct printer *printer, bool *has_any, const char *prefix,
			 const char *name, const char *text)
{
	print_text(printer, TAKE_LEAVING(*has_any, true) ? "," : ",\"args\":{");
	print_json_string(printer, prefix, name);
	print_text(printer, text ? ":" : ":null");
	if (text)
		print_json_string(printer, "", text);
}

void print_timeline_args(struct printer *printer, const struct call_values *arguments,
			 const struct call_values *result, const char *ending)
{
	bool has_any = false;

	for (int is_at_end = 0; is_at_end < 2; is_at_end++)
		CALL_VALUES_FOR (value, is_at_end ? result : arguments, is_at_end)
			if (value.form != FORM_ELLIPSIS)
				print_member(printer, &has_any, prefix_of(&value), value.name,
					     value.form == FORM_UNREAD ? NULL : value.text);
	if (ending)
		print_member(printer, &has_any, "", "end", ending);
	if (has_any)
		print_text(printer, "}");
}
