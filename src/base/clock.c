#include "base/clock.h"

#include <stdio.h>

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

int64_t monotonic_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

int64_t unsteered_ns(void)
{
	return read_clock(CLOCK_MONOTONIC_RAW);
}

int64_t thread_cpu_ns(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

int64_t wall_clock_ns(void)
{
	return read_clock(CLOCK_REALTIME);
}

struct timespec timespec_of(int64_t ns)
{
	return (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
}

void sleep_ns(int64_t duration_ns)
{
	struct timespec duration = timespec_of(duration_ns);

	nanosleep(&duration, NULL);
}

int64_t local_offset_ns(int64_t wall_ns)
{
	time_t seconds = wall_ns / NS_PER_SECOND;
	struct tm local;

	return localtime_r(&seconds, &local) ? local.tm_gmtoff * NS_PER_SECOND : 0;
}

struct time_text time_of_day_text(int64_t since_midnight_ns, bool with_milliseconds)
{
	int ms = (int)((since_midnight_ns % NS_PER_DAY + NS_PER_DAY) % NS_PER_DAY / NS_PER_MS);
	struct time_text time;

	snprintf(time.text, sizeof(time.text), "%02d:%02d:%02d.%03d", ms / 3600000, ms / 60000 % 60,
		 ms / 1000 % 60, ms % 1000);
	if (!with_milliseconds)
		time.text[sizeof("00:00:00") - 1] = '\0';
	return time;
}

struct time_text local_time_text(int64_t wall_ns, bool with_milliseconds)
{
	return time_of_day_text(wall_ns + local_offset_ns(wall_ns), with_milliseconds);
}

struct time_text utc_time_text(int64_t wall_ns)
{
	time_t seconds = wall_ns / NS_PER_SECOND;
	struct time_text time;
	struct tm utc;
	size_t length = strftime(time.text, sizeof(time.text), "%FT%T", gmtime_r(&seconds, &utc));

	snprintf(time.text + length, sizeof(time.text) - length, ".%03dZ",
		 (int)(wall_ns % NS_PER_SECOND / NS_PER_MS));
	return time;
}

struct time_text duration_text(double duration_ns)
{
	static const char *const units[] = {"ns", "us", "ms", "s"};
	struct time_text time;
	double value = duration_ns;
	int unit = 0;

	for (; unit < 3 && value >= 999.95; unit++)
		value /= 1000;

	int decimals = unit == 0 ? 0 : 3 - (value >= 9.9995) - (value >= 99.995);

	snprintf(time.text, sizeof(time.text), "%.*f %s", decimals, value, units[unit]);
	return time;
}
