/* A JIT compiler's names for its code. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "process/perf_map.h"
#include "unit.h"

static void add(struct perf_map *map, const char *line)
{
	perf_map_add_line(map, line, strlen(line));
}

static void each_address_has_the_name_of_the_last_line_that_covers_it(void **state)
{
	enum { LINES = 60, SPACE = 1 << 18 };
	const uint64_t base = 0x7f0000000000;

	for (uint64_t round = 0, seed = 3; round < 50; round++) {
		struct perf_map *map CLEANUP(perf_map_free) = perf_map_new(getpid());
		uint64_t starts[LINES];
		uint64_t sizes[LINES];

		for (int i = 0; i < LINES; i++) {
			starts[i] = base + random_below(&seed, SPACE);
			sizes[i] = random_below(&seed, 2ULL << random_below(&seed, 17));

			char *line CLEANUP(free) =
				format_string("%" PRIx64 " %" PRIx64 " %d", starts[i], sizes[i], i);

			add(map, line);
		}
		for (int i = 0; i < 4 * LINES; i++) {
			uint64_t address = starts[i / 4] + (i & 2 ? sizes[i / 4] : 0) - (i & 1);
			const char *name = perf_map_name(map, address);
			int last = LINES - 1;

			while (last >= 0 && address - starts[last] >= sizes[last])
				last--;
			assert_int_equal(name ? strtol(name, NULL, 10) : -1, last);
		}
	}
}

static void lines_are_read_as_compilers_write_them(void **state)
{
	static const char *const malformed[] = {"",	     "100",	"100 10", "100 10 ",
						"100 -10 f", "100 10f", "x 10 f"};
	struct perf_map *map CLEANUP(perf_map_free) = perf_map_new(getpid());

	for (size_t i = 0; i < COUNT_OF(malformed); i++)
		add(map, malformed[i]);
	assert_int_equal(perf_map_names(map)->texts.count, 0);
	add(map, "0x0000000000000100 0x10 void A.run(int, long)\r");
	add(map, "2AB\t8  \xff");
	assert_string_equal(perf_map_name(map, 0x10f), "void A.run(int, long)");
	assert_string_equal(perf_map_name(map, 0x2ab), "\\xff");
}

static void a_file_is_followed_as_it_grows_and_when_it_is_written_anew(void **state)
{
	static const char *const steps[][3] = {
		{"w", "100 10 a\n100 10 hal", "a"},
		{"a", "f\n", "half"},
		{"w", "100 10 anew\n200 10 and longer than before\n", "anew"},
		{"w", "100 10 b\n", "b"},
	};
	struct perf_map *map CLEANUP(perf_map_free) = perf_map_new(getpid());
	char *path CLEANUP(free) = format_string("/tmp/perf-%d.map", getpid());

	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		FILE *file = fopen(path, steps[i][0]);

		fputs(steps[i][1], file);
		fclose(file);
		perf_map_refresh(map);
		assert_string_equal(perf_map_name(map, 0x100), steps[i][2]);
	}
	unlink(path);
}

RUN_TESTS(TEST(each_address_has_the_name_of_the_last_line_that_covers_it),
	  TEST(lines_are_read_as_compilers_write_them),
	  TEST(a_file_is_followed_as_it_grows_and_when_it_is_written_anew))
