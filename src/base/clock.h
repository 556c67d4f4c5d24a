/* Clocks, and times as text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_SECOND INT64_C(1000000000)
#define NS_PER_DAY (86400 * NS_PER_SECOND)
/* A deadline that never comes. */
#define NEVER INT64_MAX

int64_t monotonic_ns(void);
/* The same without the corrections of NTP. */
int64_t unsteered_ns(void);
int64_t thread_cpu_ns(void);
/* Since 1970. */
int64_t wall_clock_ns(void);
struct timespec timespec_of(int64_t ns);
void sleep_ns(int64_t duration_ns);

/* For the slot of a time, which may be negative. */
static inline int64_t divide_down(int64_t value, int64_t divisor)
{
	return value / divisor - (value % divisor < 0);
}

struct time_text {
	char text[48];
};

/* 16:23:31 or 16:23:31.004, in local time. */
struct time_text local_time_text(int64_t wall_ns, bool with_milliseconds);
/* The same for nanoseconds since a midnight. */
struct time_text time_of_day_text(int64_t since_midnight_ns, bool with_milliseconds);
/* What to add to a wall-clock time to get local time. */
int64_t local_offset_ns(int64_t wall_ns);
/* 2026-01-02T16:23:31.004Z */
struct time_text utc_time_text(int64_t wall_ns);
/* Four significant digits and a unit: 10.06 ms. */
struct time_text duration_text(double duration_ns);
