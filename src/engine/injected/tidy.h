/* Takes out of a process what no living rust_perf needs. For a helper. */
#pragma once

#include "engine/injected/residence.h"

struct tidiness {
	/* Why some code is still patched. Its cause is empty if none is. */
	struct error leftovers;
};

/*
 * Undoes the patches of the seats whose counts say that they are over, and forgets those of
 * libraries that were unloaded. Frees their memory once no thread can be in it.
 */
struct tidiness tidy(struct residence *residence);

/* Silences a seat's hooks of one span. It needs no helper. */
void idle_span(struct residence *residence, unsigned seat, uint32_t span);
