#include "unit.h"

#include <inttypes.h>

#include "plan/query.h"
#include "values/notation.h"

static void any_integer_reads_back(void **state)
{
	uint64_t seed = 4;

	for (int i = 0; i < 2000; i++) {
		int64_t number = (int64_t)random_next(&seed) >> random_below(&seed, 64);
		char *text CLEANUP(free) = format_string(" arg%d<=%" PRId64 " ", i % 12, number);
		struct query query = {0};
		struct site_test test;
		struct error err;

		assert_int_equal(query_parse_where(&query, text, &err), 0);
		assert_int_equal(query.tested[0].expression.terms->number, i % 12);
		assert_int_equal(query.settings.conditions[0].accepted, ORDER_LESS | ORDER_EQUAL);
		assert_null(notation_read_wanted(&(struct notation){0}, LABEL_NEGATIVE,
						 query.settings.conditions[0].wanted.text, false,
						 &test));
		assert_int_equal(test.wanted, number);
		assert_int_equal(test.wanted_kind, number < 0 ? LABEL_NEGATIVE : LABEL_UNSIGNED);
	}
}

static void a_quoted_text_may_hold_anything(void **state)
{
	struct query query = {0};
	struct error err;

	assert_int_equal(
		query_parse_where(&query, "arg1 == \" a && \\\"b\\\" \" && pid > 010", &err), 0);
	assert_int_equal(query.tested[0].expression.terms[1].kind, TERM_TEXT);
	assert_string_equal(query.settings.conditions[0].wanted.text, " a && \"b\" ");
	assert_string_equal(query.settings.conditions[1].wanted.text, "010");
}

static void a_wrong_condition_says_what_was_expected(void **state)
{
	static const char *const cases[][2] = {
		{"arg12 > 1", "arg0 to arg11"},
		{"len(size > 1", "closing bracket"},
		{"a.b.c.d.e.f.g.h.i.j.k.l.m.n.o.p.q > 1", "at most 16 parts"},
		{"arg0 > many", "a whole number"},
		{"arg0 > 18446744073709551616", "fits in 64 bits"},
		{"str:arg0 < a", "== or !="},
		{"str:arg0 == \"a", "closing quote"},
		{"arg0 > 1 || arg0 < 0", "&& or the end"},
		{"pid>1 && pid>2 && pid>3 && pid>4 && pid>5", "at most 4"},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct query query = {0};
		struct error err;

		assert_int_equal(query_parse_where(&query, cases[i][0], &err), -1);
		assert_non_null(strstr(err.cause, cases[i][1]));
	}
}

static void any_text_is_read_or_refused_as_wrong_usage(void **state)
{
	static const char *const pieces[] = {
		"arg0", "str:arg1", ":arg2", "comm", "==",    "<",	  "!=",	     "\"",
		"\\",	"&&",	    "-",     "0x",   "7",     " ",	  "arg0==1", "x.y",
		"len(", ")",	    "*",     "[1]",  "Some(", "result>1", NULL};
	uint64_t seed = 5;
	int accepted = 0;

	for (int i = 0; i < 30000; i++) {
		char *text CLEANUP(free) = random_text(&seed, pieces, 8);
		struct query query = {0};
		struct error err;

		if (query_parse_where(&query, text, &err) != 0) {
			assert_int_equal(err.status, STATUS_USAGE);
			continue;
		}
		accepted++;
		assert_in_range(query.settings.condition_count, 1, MAX_CONDITIONS);
		assert_in_range(query.settings.conditions[0].wanted.length, 0, MAX_LABEL_BYTES);
	}
	assert_true(accepted > 100);
}

RUN_TESTS(TEST(any_integer_reads_back), TEST(a_quoted_text_may_hold_anything),
	  TEST(a_wrong_condition_says_what_was_expected),
	  TEST(any_text_is_read_or_refused_as_wrong_usage))
