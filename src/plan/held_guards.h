/* Finds the spans whose guards are held across `.await`, by the code around their starts. */
#pragma once

#include "plan/span_set.h"

/* Sets their `is_held`. */
void find_held_guards(const binary_list *files, struct span_set *spans);
