/* The engine of a run that only samples: it times nothing, and follows the target's processes. */
#pragma once

#include "engine/engine.h"

extern const struct engine_kind follower_engine_kind;
