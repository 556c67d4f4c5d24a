/*
 * Finds where the unwinders of a process can be intercepted as they ask for the rules at an
 * address. It looks only in what is never unloaded: the executable, the dynamic linker and libc.
 */
#pragma once

#include "core/directory.h"
#include "process/remote/remote.h"

enum interception {
	NOT_INTERCEPTED,
	/* A pointer to the function. */
	INTERCEPTED_AT_POINTER,
	/* A direct call of it. */
	INTERCEPTED_AT_CALL,
	/* On x86-64: its first instruction, which is a push. */
	INTERCEPTED_AT_ENTRY,
};

struct unwinder_call {
	enum interception interception;
	/* Without `after` and `thunk`. */
	struct detour detour;
};

struct unwinder_calls {
	struct unwinder_call by_kind[DETOUR_KINDS];
	/* As in the directory. */
	uint64_t callbacks[KNOWN_UNWINDERS];
	/* As in the boot record. The same search finds it. */
	uint64_t errno_location;
};

/* It only reads. What it does not recognise is left out. */
struct unwinder_calls find_unwinder_calls(const struct remote *remote);

/* Where the bytes of a direct call or jump at that address lead. */
uint64_t branch_target(uint64_t address, uint64_t bytes);
bool is_direct_call(uint64_t bytes);
