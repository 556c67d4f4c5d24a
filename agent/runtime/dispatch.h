/* Leads a hit to the handler of its hook's action, and to those of other instances' guests. */
#pragma once

#include "agent/runtime/runtime.h"

extern const struct instance_handlers instance_handlers __attribute__((visibility("hidden")));

/*
 * Each way in defines these. The first starts the runtime if need be, and returns whether hits
 * count by now. The second is for an ACTION_GUARD.
 */
bool runtime_is_ready(const struct hook *hook);
void run_guard_hook(const struct hook *hook, const uint64_t *registers);
