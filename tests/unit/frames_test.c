/* A process's ranges of code, the walk of a stack, and the text of its frames. */
#include "code/stack_walk.h"
#include "elf/frame_text.h"
#include "unit.h"

enum { ADDRESSES = 64 };

static void a_new_mapping_replaces_what_it_overlaps(void **state)
{
	for (uint64_t round = 0, seed = 1; round < 500; round++) {
		uint32_t files[ADDRESSES] = {0};
		code_ranges ranges = {0};
		uint64_t covered = 0;

		for (uint32_t file = 1; file < 12; file++) {
			uint64_t start = random_below(&seed, ADDRESSES);
			uint64_t end = start + 1 + random_below(&seed, ADDRESSES - start);

			code_ranges_add(&ranges, (struct mapped_code){start, end, .file = file});
			while (start < end)
				files[start++] = file;
		}
		VEC_FOR (range, ranges) {
			assert_true(range->start >= covered && range->start < range->end);
			for (; covered < range->end; covered++)
				assert_int_equal(files[covered],
						 covered < range->start ? 0 : range->file);
		}
		for (; covered < ADDRESSES; covered++)
			assert_int_equal(files[covered], 0);
		VEC_FREE(ranges);
	}
}

static void any_stack_gives_a_bounded_walk_within_the_code(void **state)
{
	enum { WORDS = 64, STACK = 0x7000, CODE = 0x1000 };
	code_ranges ranges = {0};
	size_t longest = 0;

	code_ranges_add(&ranges, (struct mapped_code){CODE, 2 * CODE, CODE, .file = 1});
	for (uint64_t round = 0, seed = 2; round < 5000; round++) {
		struct unwind_state start = {.known = ALL_FRAME_REGISTERS};
		uint64_t words[WORDS];
		packed_frames frames = {0};

		for (size_t i = 0; i < WORDS; i++)
			words[i] = random_below(&seed, 2)
					   ? CODE + random_below(&seed, CODE + 9)
					   : STACK + 8 * random_below(&seed, WORDS + 9);
		start.registers[FRAME_PC] = CODE;
		start.registers[FRAME_SP] = start.registers[FRAME_FP] = STACK;
		walk_stack(&ranges, start,
			   &(struct stack_memory){STACK, (const char *)words, sizeof(words)},
			   &frames);
		assert_in_range(frames.count, 1, WORDS);
		VEC_FOR (frame, frames)
			assert_true(frame_file(*frame) == 1 && frame_address(*frame) < CODE);
		longest = frames.count > longest ? frames.count : longest;
		VEC_FREE(frames);
	}
	assert_true(longest > 2);
	VEC_FREE(ranges);
}

static void a_bare_rust_name_gets_the_path_of_its_file(void **state)
{
	static const char *const cases[][2] = {
		{"/rustc/59807/library/core/src/iter/mod.rs", "core::iter::f"},
		{"/home/registry/src/index/serde_json-1.0.1/src/de.rs", "serde_json::de::f"},
		{"/home/registry/src/index/md-5-0.10.6/src/lib.rs", "md_5::f"},
		{"crates/my-db/src/lib.rs", "my_db::f"},
		{"src/db/query.rs", "shop::db::query::f"},
		{"src/bin/shop.rs", "shop::f"},
		{"examples/shop.rs", "shop::f"},
		{"/usr/include/stdio.h", "f"},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		char *path CLEANUP(free) =
			rust_path_by_file("f", cases[i][0], "src/main.rs/@/shop.1a2b-cgu.0");

		assert_string_equal(path, cases[i][1]);
	}
}

RUN_TESTS(TEST(a_new_mapping_replaces_what_it_overlaps),
	  TEST(any_stack_gives_a_bounded_walk_within_the_code),
	  TEST(a_bare_rust_name_gets_the_path_of_its_file))
