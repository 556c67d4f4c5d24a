/* The in-process engine, for processes that are already running. */
#pragma once

#include "engine/engine.h"

extern const struct engine_kind injected_engine_kind;
