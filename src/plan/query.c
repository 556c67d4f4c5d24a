#include "plan/query.h"

#include <string.h>

#include "base/text.h"
#include "values/notation.h"

static const struct {
	const char *name;
	enum source_kind kind;
} named_sources[] = {
	{"label", SOURCE_LABEL}, {"pid", SOURCE_PID},	    {"tid", SOURCE_TID},
	{"comm", SOURCE_COMM},	 {"symbol", SOURCE_SYMBOL}, {"site", SOURCE_SITE},
};

/* Longer tokens come before those that they start with. */
static const struct {
	const char *token;
	unsigned accepted;
} comparisons[] = {
	{"==", ORDER_EQUAL},
	{"!=", ORDER_LESS | ORDER_GREATER | ORDER_NONE},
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

/* The functions that read a part return what they expected, or NULL on success. */
static const char *take_source(const char **at, struct source *source, enum source_kind last_kind)
{
	struct expression *expression = &source->expression;

	source->is_at_end = text_accept(at, "end:");

	const char *expected = expression_parse(expression, at);

	source->kind = SOURCE_EXPRESSION;
	source->is_at_end |=
		expression_has(expression, TERM_RESULT) || expression_has(expression, TERM_ERRNO);
	for (size_t i = 0; i < COUNT_OF(named_sources); i++)
		if (named_sources[i].kind <= last_kind &&
		    strcmp(expression->text, named_sources[i].name) == 0)
			source->kind = named_sources[i].kind;
	return expected;
}

int query_parse_by(struct query *query, const char *text, struct error *err)
{
	const char *at = text;

	if (query->by.kind != SOURCE_NONE)
		return fail_usage_with(err, "split by one thing, and narrow the rest with --where",
				       "--by is given twice");

	const char *expected = take_source(&at, &query->by, SOURCE_SITE);

	if (query->by.is_at_end && query->by.kind >= SOURCE_SYMBOL)
		expected = "no end: before it";
	if (expected || !is_at_end(at))
		return fail_usage_with(
			err,
			"use a value such as size, request.path, len(body), result, arg0 or str(arg0); or label, site, symbol, pid, tid or comm",
			"cannot split by \"%s\": expected %s", text, expected ?: "the end");
	query->settings.is_labelled = true;
	return 0;
}

int query_parse_key(struct query *query, const char *text, struct error *err)
{
	const char *at = text;

	if (query->keys->kind != SOURCE_NONE)
		return fail_usage_with(err, "pair by one value", "--key is given twice");

	const char *expected = take_source(&at, &query->keys[0], SOURCE_EXPRESSION);

	query->keys[1] = query->keys[0];
	if (!expected && text_accept(&at, ","))
		expected = take_source(&at, &query->keys[1], SOURCE_EXPRESSION);
	if (expected || !is_at_end(at))
		return fail_usage_with(
			err,
			"name a value of both the start and the end, such as arg0, or one of each: result,request",
			"cannot pair by \"%s\": expected %s", text, expected ?: "the end");
	return 0;
}

/* Quoted with " or ', where a backslash keeps the next character; or one bare word. */
static const char *take_text(const char **at, struct label *wanted, bool *is_quoted)
{
	const char *enders = text_accept(at, "\"") ? "\"" : text_accept(at, "'") ? "'" : NULL;
	size_t brackets = 0;

	if (!(*is_quoted = enders))
		*at += strspn(*at, " \t");
	for (wanted->kind = LABEL_TEXT; **at && !strchr(enders ?: " \t&", **at); ++*at) {
		if (*is_quoted && **at == '\\' && (*at)[1])
			++*at;
		if (!*is_quoted && **at == ')' && brackets-- == 0)
			break;
		brackets += **at == '(';
		if (wanted->length == MAX_LABEL_BYTES)
			return "a text of at most 128 bytes";
		wanted->text[wanted->length++] = **at;
	}
	if (*is_quoted)
		return text_accept(at, enders) ? NULL : "a closing quote";
	return wanted->length ? NULL : "a number, a name or a text";
}

/* Some(5) is 5. */
static const char *take_wanted(const char **at, struct source *source, struct label *wanted)
{
	size_t options = 0;

	while (expression_has(&source->expression, TERM_NAME) +
		       expression_has(&source->expression, TERM_RESULT) &&
	       source->kind == SOURCE_EXPRESSION && text_accept(at, "Some("))
		options++;

	const char *expected = take_text(at, wanted, &source->is_quoted);

	while (!expected && options-- > 0)
		expected = text_accept(at, ")") ? NULL : "a closing bracket";
	return expected;
}

/* What can be told with no type. The caller frees the result. */
static char *check_wanted(struct source *source, struct condition *condition)
{
	struct expression *expression = &source->expression;
	bool is_argument = expression->count == 1 && expression->terms->kind == TERM_ARGUMENT;

	/* An integer that is compared with a quoted text can only be a C string. */
	if (is_argument && source->is_quoted)
		expression->terms[expression->count++].kind = TERM_TEXT;
	if (source->kind == SOURCE_COMM && condition->wanted.length < COMM_BYTES) {
		condition->wanted.kind = LABEL_PADDED_TEXT;
		condition->wanted.length = COMM_BYTES;
	}

	enum term_kind last = expression->terms[expression->count - 1].kind;

	if (source->kind == SOURCE_LABEL || source->kind == SOURCE_COMM || last == TERM_TEXT ||
	    last == TERM_SIZED_TEXT)
		return is_test_of_equality(condition) ? NULL : copy_string("== or != for a text");
	if (source->kind == SOURCE_EXPRESSION &&
	    (!is_argument || strchr(condition->wanted.text, '.')))
		return NULL;
	return notation_read_wanted(&(struct notation){0}, LABEL_NEGATIVE, condition->wanted.text,
				    false, &(struct site_test){0});
}

static char *take_condition(const char **at, struct source *source, struct condition *condition)
{
	const char *expected = take_source(at, source, SOURCE_COMM);

	for (size_t i = 0; !expected && i < COUNT_OF(comparisons) && !condition->accepted; i++)
		if (text_accept(at, comparisons[i].token))
			condition->accepted = comparisons[i].accepted;
	if (!expected)
		expected = condition->accepted ? take_wanted(at, source, &condition->wanted)
					       : "one of == != < <= > >=";
	condition->is_at_end = source->is_at_end;
	return expected ? copy_string(expected) : check_wanted(source, condition);
}

int query_parse_where(struct query *query, const char *text, struct error *err)
{
	struct hit_settings *settings = &query->settings;
	char *expected CLEANUP(free) = NULL;
	const char *at = text;

	do {
		uint32_t index = settings->condition_count;

		if (index == MAX_CONDITIONS)
			return fail_usage_with(err, "leave some out",
					       "--where takes at most %d conditions",
					       MAX_CONDITIONS);
		settings->condition_count++;
		expected = take_condition(&at, &query->tested[index], &settings->conditions[index]);
		settings->tests_at_end |= query->tested[index].is_at_end;
	} while (!expected && text_accept(&at, "&&"));

	if (!expected && is_at_end(at))
		return 0;
	return fail_usage_with(
		err, "write it like --where 'size > 4096' or --where 'str:arg1 == \"GET\"'",
		"cannot read --where \"%s\": expected %s", text, expected ?: "&& or the end");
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

static bool has_names(const struct source *source)
{
	return source->kind == SOURCE_EXPRESSION &&
	       (expression_has(&source->expression, TERM_NAME) ||
		expression_has(&source->expression, TERM_RESULT));
}

static bool has_source(const struct query *query, bool (*suits)(const struct source *source))
{
	bool does = suits(&query->by) || suits(&query->keys[0]) || suits(&query->keys[1]);

	for (uint32_t i = 0; i < query->settings.condition_count; i++)
		does |= suits(&query->tested[i]);
	return does;
}

bool query_has_names(const struct query *query)
{
	return has_source(query, has_names);
}

static bool is_more_than_register(const struct source *source)
{
	return has_names(source) ||
	       (source->kind == SOURCE_EXPRESSION && source->expression.count > 1);
}

bool query_may_read_memory(const struct query *query)
{
	return has_source(query, is_more_than_register);
}

bool query_reads_at_end(const struct query *query)
{
	return query->by.is_at_end || query->settings.tests_at_end;
}
