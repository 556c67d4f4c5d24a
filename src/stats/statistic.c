#include "stats/statistic.h"

#include <math.h>
#include <strings.h>

static const struct {
	const char *name;
	unsigned per_mille;
} statistics[STATISTIC_COUNT] = {
	[STAT_MEAN] = {"avg", 0},    [STAT_MIN] = {"min", 0},	[STAT_MAX] = {"max", 1000},
	[STAT_P50] = {"p50", 500},   [STAT_P90] = {"p90", 900}, [STAT_P99] = {"p99", 990},
	[STAT_P999] = {"p999", 999},
};

const char *statistic_name(enum statistic statistic)
{
	return statistics[statistic].name;
}

bool statistic_find(const char *name, enum statistic *statistic)
{
	for (*statistic = 0; *statistic < STATISTIC_COUNT; ++*statistic)
		if (strcasecmp(name, statistics[*statistic].name) == 0)
			return true;
	*statistic = STAT_MEAN;
	return strcasecmp(name, "mean") == 0;
}

double statistic_ns(enum statistic statistic, const struct histogram *histogram)
{
	if (histogram->count == 0)
		return NAN;
	if (statistic == STAT_MEAN)
		return (double)histogram->sum_ns / (double)histogram->count;
	return (double)histogram_percentile_ns(histogram, statistics[statistic].per_mille);
}

const struct unit_of_time *unit_of(enum time_unit unit)
{
	static const struct unit_of_time units[] = {
		[UNIT_NS] = {"ns", "nsecs", 1},
		[UNIT_US] = {"us", "usecs", 1000},
		[UNIT_MS] = {"ms", "msecs", 1000000},
	};

	return &units[unit == UNIT_AUTO ? UNIT_MS : unit];
}
