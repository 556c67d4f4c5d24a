/* Finds the spans whose guards are held across `.await`, by the code around their starts. */
#pragma once

#include "plan/span_set.h"

/* Sets their `is_held`. */
/* For the spans from `first` on, in a binary that is being read. */
void find_held_guards(struct binary *binary, struct span_set *spans, size_t first);
