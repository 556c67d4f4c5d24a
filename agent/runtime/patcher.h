/* Links rust_perf's patches into loaded executables and libraries, and takes them out again. */
#pragma once

#include "agent/runtime/segments.h"
#include "agent/runtime/unwind_rules.h"
#include "core/patch_file.h"

/*
 * Hold the lock for all but retire_hooks. While `objects_may_go`, an object may be unloaded before
 * we hear of it.
 */
void patch_lock(void);
void patch_unlock(bool objects_may_go);

/*
 * False if the code was left alone. Else it keeps the file's mapping, which is `file_bytes` long.
 * If threads may be running the object, only no-ops can be patched.
 */
bool patch_object(const struct loaded_object *object, const struct patch_file *file,
		  size_t file_bytes, bool may_be_running);
/* False if `object` is not the one that was patched, but a fresh copy at the same address. */
bool patches_are_in_place(const struct loaded_object *object);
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

/* False if no stub holds the address. It needs no lock. */
bool find_stub_state(uintptr_t address, struct stub_state *state);

/*
 * Idles the hooks of shed spans, or all once rust_perf has gone, lowers their semaphores, and puts
 * back the code that can be changed under running threads. The stubs stay, since a thread may be in
 * one. `running` is a hook whose object is known to be loaded, or NULL. False if it left some for
 * later.
 */
bool retire_hooks(const struct hook *running);
