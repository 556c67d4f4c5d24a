/* Patches the sites of loaded executables and libraries, and takes the patches out again. */
#pragma once

#include "agent/runtime/segments.h"
#include "core/agent_protocol.h"

/* The stubs of one call of patch_object, and what they know of their sites. */
struct patch_area;

/*
 * Hold the lock for all but remove_patches. While `objects_may_go`, an object may be unloaded
 * before we hear of it.
 */
void patch_lock(void);
void patch_unlock(bool objects_may_go);

/* False if the sites were left alone. Threads may be running them meanwhile. */
bool patch_object(const struct loaded_object *object, const struct patch *patches, size_t count);
/* False if `object` is not the one that was patched, but a fresh copy at the same address. */
bool patches_are_in_place(const struct loaded_object *object);
/* The site whose stub holds the address, or NULL. It needs no lock. */
const struct patched_site *find_stub(const unsigned char *address, const unsigned char **stub);
/* For an object that was unloaded. */
void forget_patches(const struct loaded_object *object);
/* Lets the code be written, or not. */
bool protect_code(const struct loaded_object *object, bool is_writable);

/*
 * Lowers the semaphores and puts the code back, unless the lock is held. The stubs stay, since a
 * thread may be in one. `running` is an area that is known to be loaded, or NULL.
 */
void remove_patches(const struct patch_area *running);
