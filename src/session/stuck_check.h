/* Holds back calls that seem stuck, until their threads' stacks show that nothing has left them. */
#pragma once

#include "plan/span_set.h"
#include "process/target.h"
#include "stats/call_report.h"

/*
 * Moves `stuck` to `waiting`, and as many back as it can look at in a moment. Those that a panic,
 * an exception or longjmp has left are dropped.
 */
void check_stuck_calls(struct target *target, const struct span_set *spans,
		       struct call_reports *waiting, struct call_reports *stuck);
