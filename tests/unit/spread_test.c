#include <math.h>

#include "compare/spread.h"
#include "unit.h"

/* Two runs a side have two degrees of freedom, for which Student's tail has a short formula. */
static void small_samples_follow_students_distribution(void **state)
{
	double before[] = {exp(0), exp(2)};
	double after[] = {exp(6), exp(4)};
	double more[] = {exp(4), exp(5), exp(6)};
	double t = 4 / sqrt(2);

	assert_float_equal(
		chance_of_noise(&(run_figures){before, 2, 2}, &(run_figures){after, 2, 2}),
		0.5 - t / (2 * sqrt(2 + t * t)), 1e-6);
	/* t is 3.795, with three. */
	assert_float_equal(
		chance_of_noise(&(run_figures){before, 2, 2}, &(run_figures){more, 3, 3}), 0.01606,
		1e-4);
}

static void noise_passes_for_a_change_as_rarely_as_it_is_said_to(void **state)
{
	enum { TRIALS = 4000, MOST_RUNS = 30 };
	unsigned short seed[3] = {1, 2, 3};
	double figures[2][MOST_RUNS];
	int alarms = 0;

	for (int trial = 0; trial < TRIALS; trial++) {
		run_figures before = {figures[0], 1 + (size_t)nrand48(seed) % MOST_RUNS, MOST_RUNS};
		run_figures after = {figures[1], 2 + (size_t)nrand48(seed) % (MOST_RUNS - 1),
				     MOST_RUNS};

		for (int i = 0; i < 2 * MOST_RUNS; i++)
			figures[i % 2][i / 2] = exp(erand48(seed) + erand48(seed) + erand48(seed));
		alarms += chance_of_noise(&before, &after) <= 0.02 &&
			  typical_figure(&after) > typical_figure(&before);
	}
	assert_in_range(alarms, TRIALS / 100, 3 * TRIALS / 100);
}

RUN_TESTS(TEST(small_samples_follow_students_distribution),
	  TEST(noise_passes_for_a_change_as_rarely_as_it_is_said_to))
