#include "values/expression.h"

#include <ctype.h>
#include <errno.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/site.h"

static const struct {
	const char *name;
	enum term_kind kind;
	enum plain_type type;
} functions[] = {
	{"len", TERM_LENGTH, 0},
	{"log2", TERM_BUCKET, 0},
	{"word", TERM_WORD, 0},
	{"file", TERM_FILE, 0},
	{"str", TERM_TEXT, 0},
	{"i8", TERM_CAST, TYPE_I8},
	{"i16", TERM_CAST, TYPE_I16},
	{"i32", TERM_CAST, TYPE_I32},
	{"i64", TERM_CAST, TYPE_I64},
	{"isize", TERM_CAST, TYPE_I64},
	{"u8", TERM_CAST, TYPE_U8},
	{"u16", TERM_CAST, TYPE_U16},
	{"u32", TERM_CAST, TYPE_U32},
	{"u64", TERM_CAST, TYPE_U64},
	{"usize", TERM_CAST, TYPE_U64},
	{"f32", TERM_CAST, TYPE_F32},
	{"f64", TERM_CAST, TYPE_F64},
	{"bool", TERM_CAST, TYPE_BOOL},
	{"ptr", TERM_CAST, TYPE_POINTER},
};

/* Each function that reads a part returns what it expected, or NULL. */
struct parser {
	struct expression *expression;
	const char *start;
	const char *at;
	unsigned depth;
};

static const char TOO_LONG[] = "a shorter value: at most 16 parts, and 255 bytes";

size_t name_length(const char *text)
{
	size_t length = 0;

	while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '$' ||
	       text[length] & 0x80)
		length++;
	return length;
}

static const char *add_term(struct parser *parser, enum term_kind kind, int64_t number)
{
	struct expression *expression = parser->expression;

	if (expression->count == MAX_TERMS)
		return TOO_LONG;
	expression->terms[expression->count++] = (struct term){kind, .number = number};
	return NULL;
}

static const char *take_name(struct parser *parser, enum term_kind kind)
{
	text_accept(&parser->at, "r#");
	parser->at += strspn(parser->at, " \t");

	size_t start = (size_t)(parser->at - parser->start);
	size_t length = name_length(parser->at);

	if (length == 0)
		return "a name";
	if (start + length > MAX_EXPRESSION_BYTES || add_term(parser, kind, 0))
		return TOO_LONG;
	parser->expression->terms[parser->expression->count - 1].start = (uint8_t)start;
	parser->expression->terms[parser->expression->count - 1].length = (uint8_t)length;
	parser->at += length;
	return NULL;
}

static const char *take_number(struct parser *parser, enum term_kind kind, int sign)
{
	int base = text_accept(&parser->at, "0x") ? 16 : 10;
	char *end;

	parser->at += strspn(parser->at, " \t");

	unsigned long long number = strtoull(parser->at, &end, base);

	if (!isxdigit((unsigned char)*parser->at) || end == parser->at || number > INT32_MAX)
		return "a number below 2147483648";
	parser->at = end;
	return add_term(parser, kind, sign * (int64_t)number);
}

static bool accept_word(struct parser *parser, const char *word)
{
	const char *rest = parser->at;

	if (!text_accept(&rest, word) || name_length(rest))
		return false;
	parser->at = rest;
	return true;
}

static const char *take_sum(struct parser *parser);

static const char *take_closing(struct parser *parser)
{
	return text_accept(&parser->at, ")") ? NULL : "a closing bracket";
}

static const char *take_call(struct parser *parser, enum term_kind kind, enum plain_type type)
{
	const char *expected = take_sum(parser);

	if (!expected && kind == TERM_TEXT && text_accept(&parser->at, ",")) {
		kind = TERM_SIZED_TEXT;
		expected = take_sum(parser);
	}
	return expected ?: take_closing(parser) ?: add_term(parser, kind, type);
}

static const char *take_primary(struct parser *parser)
{
	const char *start = parser->at += strspn(parser->at, " \t");
	const char *digits = text_after(start, "arg");

	if (text_accept(&parser->at, "("))
		return take_sum(parser) ?: take_closing(parser);
	if (isdigit((unsigned char)*start))
		return parser->depth > 1 ? take_number(parser, TERM_NUMBER, 1) : "a name";
	if (digits && isdigit((unsigned char)*digits) &&
	    strspn(digits, "0123456789") == name_length(digits)) {
		parser->at = digits;
		return strtoull(digits, NULL, 10) < MAX_ARGUMENTS
			       ? take_number(parser, TERM_ARGUMENT, 1)
			       : "arg0 to arg11";
	}
	for (size_t i = 0; i < COUNT_OF(functions); i++, parser->at = start)
		if (accept_word(parser, functions[i].name) && text_accept(&parser->at, "("))
			return take_call(parser, functions[i].kind, functions[i].type);
	if (accept_word(parser, "result"))
		return add_term(parser, TERM_RESULT, 0);
	if (accept_word(parser, "errno"))
		return add_term(parser, TERM_ERRNO, 0);
	text_accept(&parser->at, "arg:");
	return take_name(parser, TERM_NAME);
}

static const char *take_path(struct parser *parser)
{
	size_t targets = 0;

	while (text_accept(&parser->at, "*"))
		targets++;

	const char *expected = take_primary(parser);

	while (!expected) {
		if (text_accept(&parser->at, ".") || text_accept(&parser->at, "->"))
			expected = take_name(parser, TERM_FIELD);
		else if (text_accept(&parser->at, "["))
			expected = take_number(parser, TERM_INDEX, 1)
					   ?: text_accept(&parser->at, "]") ? NULL
									    : "a closing bracket";
		else
			break;
	}
	while (!expected && targets-- > 0)
		expected = add_term(parser, TERM_TARGET, 0);
	return expected;
}

static const char *take_sum(struct parser *parser)
{
	const char *expected = ++parser->depth > MAX_TERMS ? TOO_LONG : take_path(parser);

	while (!expected) {
		if (text_accept(&parser->at, "+"))
			expected = take_number(parser, TERM_OFFSET, 1);
		else if (text_accept(&parser->at, "-"))
			expected = take_number(parser, TERM_OFFSET, -1);
		else
			break;
	}
	parser->depth--;
	return expected;
}

/* str:POINTER and str:POINTER:LENGTH are str() without brackets. */
static const char *take_value(struct parser *parser)
{
	if (!text_accept(&parser->at, "str:"))
		return take_sum(parser);

	const char *expected = take_sum(parser);

	if (expected || !text_accept(&parser->at, ":"))
		return expected ?: add_term(parser, TERM_TEXT, 0);
	return take_sum(parser) ?: add_term(parser, TERM_SIZED_TEXT, 0);
}

const char *expression_parse(struct expression *expression, const char **at)
{
	const char *start = *at + strspn(*at, " \t");
	struct parser parser = {expression, start, start, 0};

	*expression = (struct expression){0};

	const char *expected = take_value(&parser);

	if (expected || parser.at - start > MAX_EXPRESSION_BYTES)
		return expected ?: TOO_LONG;
	memcpy(expression->text, start, (size_t)(parser.at - start));
	*at = parser.at;
	return NULL;
}

bool expression_has(const struct expression *expression, enum term_kind kind)
{
	for (size_t i = 0; i < expression->count; i++)
		if (expression->terms[i].kind == kind)
			return true;
	return false;
}
