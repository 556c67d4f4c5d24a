/* Puts the probes of spans in the table of hooks. */
#pragma once

#include "plan/span_set.h"

/* For the spans from `first` on. What cannot be hooked is a gap. */
void hook_probes(struct hooked_file *file, const struct span_set *spans, size_t first,
		 struct messages *messages);
