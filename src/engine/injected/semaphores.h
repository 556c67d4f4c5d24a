/* The semaphores of some units' probes. Their file must be known to stay loaded meanwhile. */
#pragma once

#include "engine/injected/area.h"

/* False while the dynamic linker has yet to map them. */
bool semaphores_are_mapped(const struct remote *remote, const unit_list *units);
void raise_semaphores(const unit_list *units);
void lower_semaphores(const unit_list *units);
