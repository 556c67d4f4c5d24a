/*
 * Preloaded, it makes rust_perf's CLOCK_MONOTONIC run fast by $SLEW_PERCENT for its first 0.3 s, as
 * chrony may.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SECOND_NS = 1000000000, SLEW_NS = 300000000 };

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	static long first_ns;
	int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
	const char *percent = getenv("SLEW_PERCENT");

	if (!percent || clock_id != CLOCK_MONOTONIC ||
	    strcmp(program_invocation_short_name, "rust_perf") != 0)
		return result;

	long ns = tp->tv_sec * SECOND_NS + tp->tv_nsec;

	first_ns = first_ns ?: ns;
	ns += MIN(ns - first_ns, SLEW_NS) * strtol(percent, NULL, 10) / 100;
	*tp = (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
	return result;
}
