/* What `rust_perf list --functions` prints for one file. */
#pragma once

#include "engine/inproc/patch_maker.h"
#include "view/probe_list.h"

/* All that a search has found in the file. `maker` has made their patches, or is NULL. */
void print_functions(FILE *out, const struct span_set *spans, struct hooked_file *file,
		     const struct patch_maker *maker, const struct list_style *style);
void print_refused_function(FILE *out, const struct refused_function *function,
			    const struct list_style *style);
