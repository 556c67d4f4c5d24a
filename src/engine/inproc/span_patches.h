/* Makes the patches of a file's planned sites. */
#pragma once

#include "code/patch_builder.h"
#include "plan/site_plan.h"

/* An injected runtime has a `struct hook_slot` behind each hook. */
enum way_in {
	WAY_PRELOADED,
	WAY_INJECTED,
	/* The plan may then be empty. It sets the binary's `guard_obstacle`. */
	WAY_INJECTED_WITH_GUARDS,
};

/*
 * Returns a descriptor of a `struct patch_file`, which stays the binary's, or -1. Sets the obstacle
 * of each site that it cannot take: all of a function's, or all of a span's probes in the file.
 */
int span_patches_of(struct binary *binary, const site_plan *plan, enum way_in way);
/* Those are gaps. */
void report_unpatched_sites(struct messages *messages, const struct span_set *spans,
			    const struct binary *binary, const site_plan *plan);
