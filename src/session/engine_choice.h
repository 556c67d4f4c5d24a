/* The one place that decides which engine times each span of a run. */
#pragma once

#include "engine/engine.h"

engine_starter start_chosen_engine;

/* Whether the choice is known to be the kernel engine before the target is read. */
bool kernel_engine_is_certain(const struct target_options *target,
			      const struct span_request *request,
			      const struct engine_options *options);
