/* Finds the calls that reach no symbol of a function that was asked for: inlined ones, and parts.
 */
#pragma once

#include "plan/function_search.h"

/* Warns of those of timed functions, and notes in the findings those that have no others. */
void warn_of_unseen_calls(struct search *search);
/* For the functions whose inlined copies were found doubtful. */
void report_uncounted_copies(struct search *search, struct span_set *spans);
