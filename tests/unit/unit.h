/* cmocka, and seeded random numbers for the property tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"

/* cmocka's macro has the name of one of ours. */
#undef fail

#define RUN_TESTS(...)                                            \
	int main(void)                                            \
	{                                                         \
		const struct CMUnitTest tests[] = {__VA_ARGS__};  \
                                                                  \
		return cmocka_run_group_tests(tests, NULL, NULL); \
	}
#define TEST cmocka_unit_test

static inline uint64_t random_next(uint64_t *seed)
{
	uint64_t mixed = *seed += 0x9e3779b97f4a7c15ULL;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ULL;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebULL;
	return mixed ^ mixed >> 31;
}

static inline uint64_t random_below(uint64_t *seed, uint64_t limit)
{
	return random_next(seed) % limit;
}

/* A new string of up to `most` of the pieces, which end with NULL. */
static inline char *random_text(uint64_t *seed, const char *const *pieces, unsigned most)
{
	char *text = copy_string("");
	size_t count = 1;

	while (pieces[count])
		count++;
	for (uint64_t left = random_below(seed, most + 1); left > 0; left--) {
		char *shorter CLEANUP(free) = text;

		text = format_string("%s%s", shorter, pieces[random_below(seed, count)]);
	}
	return text;
}
