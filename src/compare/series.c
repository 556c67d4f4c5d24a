#include "compare/series.h"

#include <math.h>
#include <sys/param.h>

enum { FEWEST_INTERVALS = 3 };

void series_add(struct series *series, const struct saved_row *row)
{
	*VEC_ADD(series->rows) = row;
	figures_add(&series->figures, &row->figures);
	series->seconds += row->seconds;
	series->lacks_buckets |= row->figures.count > 0 && row->detail != BUCKETS_FINE;
}

void series_free(struct series *series)
{
	figures_free(&series->figures);
	VEC_FREE(series->rows);
}

/* The median, since an interval in which rust_perf was held up is longer than all others. */
static double usual_seconds(const struct series *series)
{
	double *seconds CLEANUP(free) = allocate(series->rows.count + 1, sizeof(double));

	for (size_t i = 0; i < series->rows.count; i++)
		seconds[i] = series->rows.items[i]->seconds;
	qsort(seconds, series->rows.count, sizeof(*seconds), compare_doubles);
	return seconds[series->rows.count / 2];
}

/* The median and the range of the intervals' own figures. A short last interval is left out. */
static struct figure from_intervals(const struct series *series, const struct metric *metric)
{
	double *values CLEANUP(free) = allocate(series->rows.count, sizeof(double));
	double shortest_seconds = usual_seconds(series) / 2;
	size_t count = 0;

	VEC_FOR (entry, series->rows) {
		const struct saved_row *row = *entry;

		values[count] = metric->statistic == RATE_STATISTIC
					? (double)row->figures.count / row->seconds
					: row->statistics_ns[metric->statistic];
		count += isfinite(values[count]) && !(row->seconds < shortest_seconds);
	}
	if (count == 0)
		return (struct figure){NAN, NAN, NAN, TOO_FEW_CALLS};
	qsort(values, count, sizeof(*values), compare_doubles);
	return (struct figure){values[count / 2], values[0], values[count - 1],
			       count < FEWEST_INTERVALS ? TOO_FEW_INTERVALS : IS_CLEAR};
}

/* The range is that of the ranks within two standard deviations. */
static struct figure from_ranks(const struct histogram *durations, const struct metric *metric)
{
	unsigned per_mille = metric->per_mille;
	double spread = 2 * sqrt(per_mille * (1000.0 - per_mille) / (double)durations->count);
	double value = statistic_ns(metric->statistic, durations);
	uint64_t lowest = histogram_percentile_ns(durations, (unsigned)MAX(per_mille - spread, 0));
	uint64_t highest =
		histogram_percentile_ns(durations, (unsigned)MIN(ceil(per_mille + spread), 1000));

	return (struct figure){value, fmin(value, (double)lowest), fmax(value, (double)highest),
			       IS_CLEAR};
}

/* The range is two standard errors to either side. */
static struct figure mean_of(const struct series *series)
{
	double sum_ns = 0;
	double squares = 0;

	VEC_FOR (row, series->rows)
		sum_ns += (*row)->figures.count ? (*row)->sum_ns : 0;

	double mean_ns = sum_ns / (double)series->figures.count;

	VEC_FOR (bucket, series->figures.durations.buckets)
		squares += (double)bucket->count *
			   pow((double)bucket_middle_ns(bucket->index) - mean_ns, 2);

	double spread = 2 * sqrt(squares) / (double)series->figures.count;

	return (struct figure){mean_ns, mean_ns - spread, mean_ns + spread, IS_CLEAR};
}

struct figure series_figure(const struct series *series, const struct metric *metric)
{
	bool has_buckets =
		metric->statistic != RATE_STATISTIC && series->figures.durations.count > 0;
	struct figure figure = from_intervals(series, metric);

	if (metric->statistic == RATE_STATISTIC && series->seconds > 0) {
		figure.value = (double)series->figures.count / series->seconds;
	} else if (has_buckets && (!series->lacks_buckets || isnan(figure.value))) {
		figure = metric->per_mille ? from_ranks(&series->figures.durations, metric)
					   : mean_of(series);
		/* A printed row is a factor of two wide. */
		if (series->lacks_buckets && metric->per_mille) {
			figure.lowest /= 2;
			figure.highest *= 2;
		}
	}
	if (series->figures.count < metric->fewest_calls)
		figure.certainty = TOO_FEW_CALLS;
	return figure;
}
