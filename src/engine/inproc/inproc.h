/* The in-process engine: an agent, preloaded into a launched command, patches our own probe sites.
 */
#pragma once

#include "engine/engine.h"

/* An engine_starter. */
struct engine *inproc_engine_start(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err);
