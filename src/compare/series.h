/* What saved runs say of one span, and how far each of its figures can be trusted. */
#pragma once

#include "compare/comparison.h"

/* One span or label in one run. All zeros is an empty one. */
struct series {
	const struct saved_run *run;
	struct figures figures;
	double seconds;
	bool lacks_buckets;
	VEC(const struct saved_row *) rows;
};

struct metric {
	/* STATISTIC_COUNT for the rate. */
	enum statistic statistic;
	/* The rank around which its range lies. 0 for one that has none. */
	unsigned per_mille;
	uint64_t fewest_calls;
};

#define RATE_STATISTIC STATISTIC_COUNT

struct figure {
	double value;
	/* The range in which it could as well have fallen. */
	double lowest;
	double highest;
	enum certainty certainty;
};

/* `row` must outlive the series. */
void series_add(struct series *series, const struct saved_row *row);
void series_free(struct series *series);

struct figure series_figure(const struct series *series, const struct metric *metric);
