/* The semaphores of an area's probes. Their file must be known to stay loaded meanwhile. */
#pragma once

#include "engine/injected/residence.h"

/* False while the dynamic linker has yet to map them. `bias` is what the hooks still lack. */
bool semaphores_are_mapped(const struct remote *remote, const struct area *area, uint64_t bias);
void raise_semaphores(const struct residence *residence, const struct area *area);
void lower_semaphores(const struct residence *residence, const struct area *area);
