/* Two engines that share a run, each with spans of its own, behind the face of one. */
#pragma once

#include "engine/engine.h"

/* Takes both, which must be running. The pair goes by the kernel engine's name. */
struct engine *engine_pair_new(struct engine *inproc, struct engine *kernel,
			       const struct span_set *spans);
