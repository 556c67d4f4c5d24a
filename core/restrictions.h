/* Which of a program's calls of prctl and seccomp limit what a hit may do. */
#pragma once

#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "core/portable.h"

enum restriction { RESTRICTS_NOTHING, ADDS_FILTER, ENTERS_STRICT_MODE, FORBIDS_CLOCK };

/* From the call's number and its first two arguments. Both calls have a filter as the third. */
SHARED enum restriction restriction_of(long number, uint64_t first, uint64_t second)
{
	if (number == SYS_prctl && (int)first == PR_SET_SECCOMP)
		return (int)second == SECCOMP_MODE_STRICT ? ENTERS_STRICT_MODE : ADDS_FILTER;
	if (number == SYS_prctl)
		return (int)first == PR_SET_TSC && (int)second == PR_TSC_SIGSEGV
			       ? FORBIDS_CLOCK
			       : RESTRICTS_NOTHING;
	if ((unsigned)first == SECCOMP_SET_MODE_FILTER)
		return ADDS_FILTER;
	/* libseccomp tries strict mode with a flag, to see it refused. */
	return (unsigned)first == SECCOMP_SET_MODE_STRICT && !(unsigned)second ? ENTERS_STRICT_MODE
									       : RESTRICTS_NOTHING;
}
