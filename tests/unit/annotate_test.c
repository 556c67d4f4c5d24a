#include <sys/stat.h>
#include <unistd.h>

#include "code/disassembly.h"
#include "tests/unit/unit.h"
#include "view/excerpt.h"
#include "view/source_file.h"

static void an_excerpt_fills_short_gaps_and_keeps_within_its_bounds(void **state)
{
	static const uint64_t rows[] = {1, 12, 50, 99, 200, 202};
	static const struct row_range expected[] = {
		{1, 15}, {48, 53}, {97, 100}, {200, 201}, {202, 203}};
	excerpt shown CLEANUP_VEC = {0};

	for (size_t i = 0; i < COUNT_OF(rows); i++)
		excerpt_add(&shown, rows[i], (struct row_range){1, 100});
	assert_int_equal(shown.count, COUNT_OF(expected));
	assert_memory_equal(shown.items, expected, sizeof(expected));
}

static void only_the_heaviest_rows_of_a_long_listing_matter(void **state)
{
	row_weights weights CLEANUP_VEC = {0};

	for (uint64_t weight = 100; weight > 90; weight--)
		*VEC_ADD(weights) = weight;
	assert_int_equal(least_weight_to_show(&weights), 1);
	for (uint64_t weight = 90; weight > 0; weight--)
		*VEC_ADD(weights) = weight;
	assert_int_equal(least_weight_to_show(&weights), 61);
	VEC_FOR (weight, weights)
		*weight = 7;
	assert_int_equal(least_weight_to_show(&weights), 7);
}

static void expect_spelling(int machine, const char *bytes, uint8_t length, const char *expected)
{
	char *text CLEANUP(free) = disassemble(machine, (const unsigned char *)bytes,
					       &(struct instruction){0x1000, .length = length});

	assert_string_equal(text, expected);
}

static void instructions_are_spelt_with_their_addresses_or_given_as_words(void **state)
{
	expect_spelling(EM_X86_64, "\xe8\x0b\x00\x00\x00", 5, "call 0x1010");
	expect_spelling(EM_X86_64, "\x48\x83\x05\xf8\x0f\x00\x00\x01", 8,
			"add qword ptr [0x2000], 0x1");
	expect_spelling(EM_AARCH64, "\x04\x00\x00\x94", 4,
			can_disassemble(EM_AARCH64) ? "bl #0x1010" : ".inst 0x94000004");
}

static bool is_found(const char *path, const string_list *directories)
{
	struct source_file file CLEANUP_IN_PLACE(source_file_free) = {0};

	return source_file_find(&file, path, directories) && file.path;
}

static void a_moved_source_is_not_taken_for_that_of_a_package(void **state)
{
	char root[] = "/tmp/rust_perf-test.XXXXXX";
	char *folder CLEANUP(free) = format_string("%s/src", (char *)checked(mkdtemp(root)));
	char *path CLEANUP(free) = format_string("%s/lib.rs", folder);
	string_list project = {(char *[]){root}, .count = 1};

	mkdir(folder, 0700);
	fclose(checked(fopen(path, "we")));

	bool has_own = is_found("/build/app/src/lib.rs", &project);
	bool has_package = is_found("/c/registry/src/index/rand-0.8.5/src/lib.rs", &project);
	bool has_standard = is_found("/rustc/0123/library/core/src/lib.rs", &project);

	unlink(path);
	rmdir(folder);
	rmdir(root);
	assert_true(has_own);
	assert_false(has_package);
	assert_false(has_standard);
}

RUN_TESTS(TEST(an_excerpt_fills_short_gaps_and_keeps_within_its_bounds),
	  TEST(only_the_heaviest_rows_of_a_long_listing_matter),
	  TEST(instructions_are_spelt_with_their_addresses_or_given_as_words),
	  TEST(a_moved_source_is_not_taken_for_that_of_a_package))
