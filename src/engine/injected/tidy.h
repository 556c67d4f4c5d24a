/* Takes out of a process what no living rust_perf needs. For a helper. */
#pragma once

#include "engine/injected/area.h"

struct tidiness {
	/* Why some code is still patched. Its cause is empty if none is. */
	struct error leftovers;
};

struct tidiness tidy(struct injection *injection);
/* Whether that is due. It needs no helper. */
bool is_untidy(const struct injection *injection);

/* Takes the idle guests off their hosts. */
void dismiss_idle_guests(struct injection *injection);
/* For an area some of whose units have gone out. */
void settle_area(struct area *area);
