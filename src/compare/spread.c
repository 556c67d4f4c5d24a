/*
 * Yuen's t-test on logarithms. Trimming keeps one disturbed run from hiding a change. Runs that
 * were made in turn share the machine's drift, which cancels out between the two of a pair.
 */
#include "compare/spread.h"

#include <math.h>

/* Runs that fall into one bucket only look equal. */
#define LEAST_VARIANCE (0.003 * 0.003)

struct estimate {
	double mean;
	/* Of the mean. */
	double variance;
	size_t freedom;
};

/* Of the logarithms of `runs`, less those of `baseline` if it is given. */
static struct estimate estimate_of(const run_figures *runs, const run_figures *baseline)
{
	size_t count = runs->count;
	size_t cut = (count + 4) / 10;
	size_t kept = count - 2 * cut;
	double *values CLEANUP(free) = allocate(count, sizeof(double));
	double kept_sum = 0;
	double sum = 0;
	double squares = 0;

	for (size_t i = 0; i < count; i++)
		values[i] = log(runs->items[i] + 1e-9) -
			    (baseline ? log(baseline->items[i] + 1e-9) : 0);
	qsort(values, count, sizeof(*values), compare_doubles);
	for (size_t i = 0; i < count; i++) {
		values[i] = fmin(fmax(values[i], values[cut]), values[count - 1 - cut]);
		sum += values[i];
		kept_sum += i >= cut && i < count - cut ? values[i] : 0;
	}
	for (size_t i = 0; i < count; i++)
		squares += pow(values[i] - sum / (double)count, 2);
	return (struct estimate){
		kept_sum / (double)kept,
		kept > 1 ? fmax(squares / (double)(kept - 1), LEAST_VARIANCE) / (double)kept : 0,
		kept - 1,
	};
}

/* Student's upper tail, by the finite series for whole degrees of freedom. */
static double chance_of(struct estimate difference)
{
	double angle = atan(fabs(difference.mean) /
			    sqrt(difference.variance * (double)difference.freedom));
	bool is_odd = difference.freedom % 2;
	double term = is_odd ? cos(angle) : 1;
	double sum = 0;

	for (size_t power = is_odd; power + 2 <= difference.freedom; power += 2) {
		sum += term;
		term *= pow(cos(angle), 2) * (double)(power + 1) / (double)(power + 2);
	}
	return (1 - (is_odd ? (angle + sin(angle) * sum) * M_2_PI : sin(angle) * sum)) / 2;
}

double typical_figure(const run_figures *runs)
{
	return exp(estimate_of(runs, NULL).mean);
}

double chance_of_noise(const run_figures *before, const run_figures *after)
{
	struct estimate old = estimate_of(before, NULL);
	struct estimate new = estimate_of(after, NULL);
	double freedom = (double)(old.freedom + new.freedom);
	double old_runs = (double)old.freedom + 1;
	double new_runs = (double)new.freedom + 1;
	/* Pooled, so that a side with one run borrows the other's. */
	double of_a_run = (old.variance * old_runs * (old_runs - 1) +
			   new.variance *new_runs *(new_runs - 1)) /
			  freedom;
	double apart = chance_of((struct estimate){
		new.mean - old.mean, of_a_run *(1 / old_runs + 1 / new_runs), (size_t)freedom});

	return before->count == after->count ? fmin(apart, chance_of(estimate_of(after, before)))
					     : apart;
}
