/* Links rust_perf's patches into loaded executables and libraries, and takes them out again. */
#pragma once

#include "agent/preload/segments.h"
#include "core/agent_protocol.h"
#include "core/directory.h"

/*
 * Hold the lock for all but retire_hooks. While `objects_may_go`, an object may be unloaded before
 * we hear of it.
 */
void patch_lock(void);
void patch_unlock(bool objects_may_go);

/*
 * For an object that no thread runs yet. It keeps the file's mapping. False if the code was left
 * alone; it then adds to the request the hooks, if any, that stood in the way.
 */
bool patch_object(const struct loaded_object *object, struct patch_file *file, uint64_t inode,
		  struct request *request);
/* rust_perf may have been quicker, from outside. */
bool is_patched(const struct loaded_object *object);
/* So it is not the one that was patched, but a fresh copy at the same address. */
bool has_lost_patches(const struct loaded_object *object);
/* Whether the object with that function has patches; for NULL, whether any has. It needs no lock.
 */
bool has_patches_around(const void *function);
/* The range's end if it has none. The range starts at a page. It needs no lock. */
uintptr_t first_patched_page(struct range range);
/* Whether a patched page is again as in its file. It takes the lock itself, if that is free, and
 * makes no system call. */
bool patches_were_dropped(void);
/* For an object that was unloaded. */
void forget_patches(const struct loaded_object *object);
/* Lets the code be written, or not. */
bool protect_code(const struct loaded_object *object, bool is_writable);

/*
 * Idles the hooks of shed spans, and lowers their semaphores. Once rust_perf has gone it does so
 * for all, and puts back the code that can be changed under running threads. The stubs stay, since
 * a thread may be in one. `running` is a hook whose object is known to be loaded, or NULL. False if
 * it left some for later.
 */
bool retire_hooks(const struct hook *running);
