/* The single figures that sum a histogram up. */
#pragma once

#include "stats/histogram.h"

enum statistic {
	STAT_MEAN,
	STAT_MIN,
	STAT_MAX,
	STAT_P50,
	STAT_P90,
	STAT_P99,
	STAT_P999,
	STATISTIC_COUNT,
};

const char *statistic_name(enum statistic statistic);
bool statistic_find(const char *name, enum statistic *statistic);
/* NAN with no calls. */
double statistic_ns(enum statistic statistic, const struct histogram *histogram);

enum time_unit { UNIT_AUTO, UNIT_NS, UNIT_US, UNIT_MS };

struct unit_of_time {
	const char *symbol;
	/* As BCC spells it. */
	const char *word;
	uint64_t ns;
};

/* UNIT_AUTO gives milliseconds. */
const struct unit_of_time *unit_of(enum time_unit unit);
