/* A profile in the tables of cargo-profiler, or as JSON or CSV. */
#pragma once

#include "base/json.h"
#include "base/user.h"
#include "profile/rows.h"
#include "view/table.h"

struct profile_style {
	enum format format;
	/* The tool whose table to show. A callgrind file with cache counts can be shown as
	 * cachegrind's. */
	enum valgrind_tool table;
	enum grouping grouping;
	bool is_inclusive;
	size_t sort_event;
	/* 0 for all. */
	size_t row_limit;
};

/* The nine events of the cache table, in its order. */
extern const char *const cache_events[9];

void print_profile(FILE *out, struct profile *profile, const struct profile_style *style);
/* These two are about the profile's chosen functions. */
void print_callers(FILE *out, struct profile *profile, const struct profile_style *style);
void print_annotated_source(FILE *out, const struct profile *profile,
			    const struct profile_style *style, const struct invoking_user *user);

/* {"Ir": 123, ...} */
json_t *events_object_new(const struct profile *profile, const uint64_t *costs);
/* For CSV: gives each event a column. */
void spread_events(json_t *row);
