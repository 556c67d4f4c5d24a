/* Where in the source each span starts: for --by site, and to warn of a name that is shared. */
#pragma once

#include "plan/span_set.h"

/*
 * For the spans from `first` on, in a binary that is being read. With --by site, gives each start
 * its label. Else it warns, once for each span.
 */
void place_starts(struct hooked_file *file, struct span_set *spans, size_t first,
		  struct messages *messages);
/* The same warning for `tracing` spans of one name in several modules. */
void warn_of_shared_names(struct span_set *spans, struct messages *messages);
