#include "plan/query.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/text.h"

static const struct {
	const char *name;
	enum source_kind kind;
} named_sources[] = {
	{"label", SOURCE_LABEL},
	{"pid", SOURCE_PID},
	{"tid", SOURCE_TID},
	{"comm", SOURCE_COMM},
};

/* Longer tokens come before those that they start with. */
static const struct {
	const char *token;
	unsigned accepted;
} comparisons[] = {
	{"==", ORDER_EQUAL},
	{"!=", ORDER_LESS | ORDER_GREATER},
	{"<=", ORDER_LESS | ORDER_EQUAL},
	{">=", ORDER_GREATER | ORDER_EQUAL},
	{"<", ORDER_LESS},
	{">", ORDER_GREATER},
	{"=", ORDER_EQUAL},
};

static bool is_at_end(const char *at)
{
	return !at[strspn(at, " \t")];
}

static bool take_argument(const char **at, unsigned *argument)
{
	char *end;

	if (!text_accept(at, "arg") || !isdigit((unsigned char)**at))
		return false;

	unsigned long number = strtoul(*at, &end, 10);

	*at = end;
	*argument = (unsigned)number;
	return number < MAX_ARGUMENTS;
}

static bool take_source(const char **at, struct source *source)
{
	for (size_t i = 0; i < COUNT_OF(named_sources); i++) {
		if (text_accept(at, named_sources[i].name)) {
			source->kind = named_sources[i].kind;
			return true;
		}
	}
	source->kind = text_accept(at, "str:") ? SOURCE_C_STRING : SOURCE_NUMBER;
	if (!take_argument(at, &source->argument))
		return false;
	if (source->kind == SOURCE_NUMBER || !text_accept(at, ":"))
		return true;
	source->kind = SOURCE_SIZED_STRING;
	return take_argument(at, &source->length_argument);
}

int query_parse_by(struct query *query, const char *text, struct error *err)
{
	const char *at = text;

	if (query->by.kind != SOURCE_NONE)
		return fail_usage_with(err, "split by one thing, and narrow the rest with --where",
				       "--by is given twice");
	query->labels_at_end = text_accept(&at, "end:");
	if (!query->labels_at_end && text_accept(&at, "symbol"))
		query->by.kind = SOURCE_SYMBOL;
	else if (!query->labels_at_end && text_accept(&at, "site"))
		query->by.kind = SOURCE_SITE;
	if ((query->by.kind == SOURCE_NONE && !take_source(&at, &query->by)) || !is_at_end(at))
		return fail_usage_with(
			err,
			"use arg0 to arg11, end:arg0, str:arg0, str:arg0:arg1, label, site, symbol, pid, tid or comm",
			"cannot split by \"%s\"", text);
	query->settings.is_labelled = true;
	return 0;
}

int query_parse_key(struct query *query, const char *text, struct error *err)
{
	const char *at = text;

	query->key.kind = SOURCE_NUMBER;
	if (!take_argument(&at, &query->key.argument) || !is_at_end(at))
		return fail_usage_with(err, "name an argument of both probes, from arg0 to arg11",
				       "cannot pair by \"%s\"", text);
	return 0;
}

/* The functions that read part of a condition return what they expected, or NULL on success. */
static const char *take_integer(const char **at, struct label *wanted)
{
	bool is_negative = text_accept(at, "-");
	int base = text_accept(at, "0x") || text_accept(at, "0X") ? 16 : 10;
	char *end;

	*at += strspn(*at, " \t");
	errno = 0;

	uint64_t magnitude = strtoull(*at, &end, base);

	if (!isxdigit((unsigned char)**at) || end == *at || *end == '.')
		return "a whole number; to compare text, write str:arg0 == \"text\"";
	if (errno != 0 || (is_negative && magnitude > (uint64_t)INT64_MAX + 1))
		return "a number that fits in 64 bits";
	*at = end;
	wanted->kind = is_negative && magnitude ? LABEL_NEGATIVE : LABEL_UNSIGNED;
	wanted->length = sizeof(magnitude);
	wanted->words[0] = is_negative ? -magnitude : magnitude;
	return NULL;
}

/* Quoted with " or ', where a backslash keeps the next character; or one bare word. */
static const char *take_text(const char **at, struct label *wanted)
{
	const char *enders = " \t&";
	bool is_quoted = true;

	if (text_accept(at, "\""))
		enders = "\"";
	else if (text_accept(at, "'"))
		enders = "'";
	else
		is_quoted = false;
	if (!is_quoted)
		*at += strspn(*at, " \t");

	for (wanted->kind = LABEL_TEXT; **at && !strchr(enders, **at); ++*at) {
		if (is_quoted && **at == '\\' && (*at)[1])
			++*at;
		if (wanted->length == MAX_LABEL_BYTES)
			return "a text of at most 128 bytes";
		wanted->text[wanted->length++] = **at;
	}
	if (is_quoted)
		return text_accept(at, enders) ? NULL : "a closing quote";
	return wanted->length ? NULL : "a text";
}

static const char *take_condition(const char **at, struct source *source,
				  struct condition *condition)
{
	if (!take_source(at, source))
		return "arg0 to arg11, str:arg0, str:arg0:arg1, label, pid, tid or comm";
	for (size_t i = 0; i < COUNT_OF(comparisons) && !condition->accepted; i++)
		if (text_accept(at, comparisons[i].token))
			condition->accepted = comparisons[i].accepted;
	if (!condition->accepted)
		return "one of == != < <= > >=";

	/* An integer that is compared with a quoted text can only be a C string. */
	const char *ahead = *at;

	if (source->kind == SOURCE_NUMBER &&
	    (text_accept(&ahead, "\"") || text_accept(&ahead, "'")))
		source->kind = SOURCE_C_STRING;
	if (source->kind == SOURCE_NUMBER || source->kind == SOURCE_PID ||
	    source->kind == SOURCE_TID)
		return take_integer(at, &condition->wanted);
	if (condition->accepted != ORDER_EQUAL &&
	    condition->accepted != (ORDER_LESS | ORDER_GREATER))
		return "== or != for a text";

	const char *expected = take_text(at, &condition->wanted);

	if (source->kind == SOURCE_COMM && condition->wanted.length < COMM_BYTES) {
		condition->wanted.kind = LABEL_PADDED_TEXT;
		condition->wanted.length = COMM_BYTES;
	}
	return expected;
}

int query_parse_where(struct query *query, const char *text, struct error *err)
{
	struct hit_settings *settings = &query->settings;
	const char *at = text;
	const char *expected;

	do {
		uint32_t index = settings->condition_count;

		if (index == MAX_CONDITIONS)
			return fail_usage_with(err, "leave some out",
					       "--where takes at most %d conditions",
					       MAX_CONDITIONS);
		settings->condition_count++;
		expected = take_condition(&at, &query->tested[index], &settings->conditions[index]);
	} while (!expected && text_accept(&at, "&&"));

	if (!expected && is_at_end(at))
		return 0;
	return fail_usage_with(
		err, "write it like --where 'arg0 > 4096' or --where 'str:arg1 == \"GET\"'",
		"cannot read --where \"%s\": expected %s", text,
		expected ? expected : "&& or the end");
}

void query_use_any_labels(struct query *query)
{
	query->by.kind = SOURCE_LABEL;
	query->labels_are_optional = true;
	query->settings.is_labelled = true;
}

bool query_tests_label(const struct query *query)
{
	for (uint32_t i = 0; i < query->settings.condition_count; i++)
		if (query->tested[i].kind == SOURCE_LABEL)
			return true;
	return false;
}
