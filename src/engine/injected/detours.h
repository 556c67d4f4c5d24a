/*
 * Leads the unwinders of a process through the runtime, so that they can step out of its stubs and
 * handlers. For a helper. A process in which that cannot be done is traced all the same.
 */
#pragma once

#include "engine/injected/injection.h"
#include "engine/injected/unwinder_calls.h"

/* Maps a thunk for each call that has none yet, and changes nothing else. It borrows a thread. */
void detours_map(struct injection *injection, const struct unwinder_calls *calls);

/*
 * Call it before the patches of a file are made, with the instance's runtime in place. A
 * detour that is in their way is taken out. It fails only if a thread then stays in that one.
 */
int detours_apply(struct injection *injection, unsigned instance, const struct patch_file *file,
		  uint64_t bias, struct error *err);

/* Takes them out, unless a thread can still be in some area. The thunks stay. */
void detours_undo_if_unused(struct injection *injection);
