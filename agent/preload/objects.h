/* Keeps the patches and hooks in step with the objects that the program has loaded. */
#pragma once

#include "agent/preload/client.h"

/* Hold the patch lock for both. This one may run before new objects are relocated. */
void patch_new_objects(struct client *client);
void hook_new_objects(void);
