/* Keeps the patches and hooks in step with the objects that the program has loaded. */
#pragma once

#include "agent/preload/client.h"
#include "agent/preload/segments.h"

/* Hold the patch lock for both. This one may run before new objects are relocated. */
void patch_new_objects(struct client *client);
void hook_new_objects(void);
/* NULL if none is known to be loaded there. Hold the patch lock. */
const struct loaded_object *object_with_bias(uintptr_t bias);
