/* Makes the patches that record every function of a file. */
#pragma once

#include "core/call_plan.h"
#include "elf/binary.h"
#include "trace/call_filter.h"

/*
 * Returns a descriptor of a `struct patch_file`, or -1 if no function can be patched. Reports those
 * that cannot as gaps. The binary's code must be being read. `plan` gives the callee ids.
 */
int call_patches_new(struct binary *binary, const struct call_plan *plan,
		     struct filter_rules *rules, struct messages *messages);
