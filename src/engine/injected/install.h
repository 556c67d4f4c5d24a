/* Makes a planned change in a running process. For a helper. */
#pragma once

#include "engine/injected/change.h"

/* Call it first. False while the dynamic linker has yet to map the object's semaphores. */
bool prepare_installation(struct change *change);
/* It takes a `struct change`, and does all or nothing. */
int install_change(void *context, struct error *err);
