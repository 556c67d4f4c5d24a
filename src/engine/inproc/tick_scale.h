/*
 * Turns a recording's ticks into CLOCK_MONOTONIC. Equal ticks must give equal times, however late
 * they are read, so a new rate holds only from the moment that it was measured.
 */
#pragma once

#include <stdint.h>

#include "base/memory.h"

/* Only so many bits of a reading are recorded. */
#define TICK_MASK ((UINT64_C(1) << 56) - 1)

/* Twice the most by which NTP corrects a clock's frequency. More is a slew, or a jump. */
#define LARGEST_DRIFT 0.001

struct clock_reading {
	uint64_t ticks;
	int64_t ns;
};

static inline double ns_per_tick_between(struct clock_reading first, struct clock_reading last)
{
	return (double)(last.ns - first.ns) / (double)(int64_t)(last.ticks - first.ticks);
}

struct tick_stretch {
	/* Counted from the scale's origin. */
	uint64_t first_tick;
	uint64_t first_ns;
	/* With 32 fractional bits. */
	uint64_t ns_per_tick;
};

struct tick_scale {
	struct clock_reading origin;
	struct clock_reading latest;
	/* The rate outside a slew, and when the clocks last kept another. */
	double usual_ns_per_tick;
	int64_t steady_since_ns;
	VEC(struct tick_stretch) stretches;
	/* How far the two clocks have jumped apart, as across a suspend. */
	int64_t jumped_ns;
};

void tick_scale_begin(struct tick_scale *scale, struct clock_reading origin, double ns_per_tick);
void tick_scale_free(struct tick_scale *scale);

/* When the next reading is wanted: ever less often, and at last once a second. */
int64_t tick_scale_due_ns(const struct tick_scale *scale);
/* No tick later than `now` may have been converted yet. */
void tick_scale_adjust(struct tick_scale *scale, struct clock_reading now);

static inline uint64_t tick_scale_count(const struct tick_scale *scale, uint64_t reading)
{
	return (reading - scale->origin.ticks) & TICK_MASK;
}

static inline uint64_t tick_stretch_ns(const struct tick_stretch *stretch, uint64_t tick)
{
	return stretch->first_ns +
	       (uint64_t)((unsigned __int128)(tick - stretch->first_tick) * stretch->ns_per_tick >>
			  32);
}

/* The stretch that holds a tick, counted from the origin. */
const struct tick_stretch *tick_scale_find(const struct tick_scale *scale, uint64_t tick);
uint64_t tick_scale_ns(const struct tick_scale *scale, uint64_t reading);
