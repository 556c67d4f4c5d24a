#include "unit.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/name_table.h"
#include "base/text.h"

static void any_bytes_become_valid_and_printable(void **state)
{
	static const char *const pieces[] = {"a",    "\x1b", "\n",   "\x7f", "\xc2", "\x9b",
					     "\xe2", "\x80", "\xae", "\xed", "\xa0", "\xf4",
					     "\x90", "é",    "😀",    NULL};
	uint64_t seed = 6;

	for (int i = 0; i < 20000; i++) {
		char *raw CLEANUP(free) = random_text(&seed, pieces, 6);
		char *valid CLEANUP(free) = text_valid(raw, strlen(raw));
		char *printable CLEANUP(free) = text_printable(raw);
		/* Jansson takes only valid UTF-8. */
		json_t *as_valid CLEANUP(json_decref) = json_string(valid);
		json_t *as_raw CLEANUP(json_decref) = json_string(raw);

		assert_non_null(as_valid);
		assert_int_equal(as_raw != NULL, strcmp(raw, valid) == 0);
		assert_null(strpbrk(printable, "\x1b\n\x7f"));
		assert_null(strstr(printable, "\xc2\x9b"));
	}
}

static void different_labels_print_differently_and_read_back(void **state)
{
	static const char *const pieces[] = {"\\",    "x",     "0a",	"5c",	  "c2",
					     "9b",    "\\x",   "\n",	"\xc2",	  "\x9b",
					     "\\x0a", "\\x5c", "\\xc2", "\u2028", NULL};
	struct name_table raws CLEANUP_IN_PLACE(name_table_free) = {0};
	struct name_table printed CLEANUP_IN_PLACE(name_table_free) = {0};
	uint64_t seed = 9;

	for (int i = 0; i < 50000; i++) {
		char *raw CLEANUP(free) = random_text(&seed, pieces, 4);
		char *label CLEANUP(free) = text_of_label(raw, strlen(raw));
		char *printable CLEANUP(free) = text_printable(label);
		char *read_back CLEANUP(free) = text_from_printable(printable);

		assert_int_equal(name_table_add(&printed, printable), name_table_add(&raws, raw));
		assert_string_equal(read_back, label);
	}
}

static void a_backslash_that_is_no_escape_stays_as_it_is(void **state)
{
	static const char path[] = "C:\\xml\\x41\\n\\";
	char *label CLEANUP(free) = text_of_label(path, strlen(path));
	char *printable CLEANUP(free) = text_printable(label);

	assert_string_equal(printable, path);
}

static void wide_characters_take_two_columns(void **state)
{
	assert_int_equal(text_columns("aé日本"), 6);
	assert_int_equal(text_fitting_length("aé日本", 5), strlen("aé日"));
}

static void durations_have_four_digits_and_a_fitting_unit(void **state)
{
	assert_string_equal(duration_text(41).text, "41 ns");
	assert_string_equal(duration_text(1679).text, "1.679 us");
	assert_string_equal(duration_text(10060000).text, "10.06 ms");
	assert_string_equal(duration_text(999999999).text, "1.000 s");
	assert_string_equal(duration_text(3600e9).text, "3600.0 s");
}

RUN_TESTS(TEST(different_labels_print_differently_and_read_back),
	  TEST(a_backslash_that_is_no_escape_stays_as_it_is),
	  TEST(any_bytes_become_valid_and_printable), TEST(wide_characters_take_two_columns),
	  TEST(durations_have_four_digits_and_a_fitting_unit))
