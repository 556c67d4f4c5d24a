/* Where in the source each span starts: for --by site, and to warn of a name that is shared. */
#pragma once

#include "plan/span_set.h"

/* With --by site, gives each start its `place_number`. Else it warns, once for each span. */
void place_starts(const binary_list *files, struct span_set *spans, struct messages *messages);
