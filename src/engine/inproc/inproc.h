/* The in-process engine: an agent, preloaded into a launched command, patches our own sites. */
#pragma once

#include "engine/engine.h"

extern const struct engine_kind inproc_engine_kind;
