/* Chooses which instructions move to stubs, so that hooks can run among them. */
#pragma once

#include "code/layout.h"

/* More of the code around it may mend that. */
extern const char NO_ROOM[];

/*
 * Places the hooks, which lie in the layout's regions and are sorted by address. If one cannot be
 * placed, returns why, and sets `*failed` to it.
 */
const char *lay_out_regions(struct layout *layout, hook_requests *hooks, bool may_pun,
			    struct hook_request **failed);
/* For the hooks of one no-op of ours, which needs no look at its region. */
bool lay_out_no_op(struct layout *layout, hook_requests *hooks);

/* A window with no hook, whose patch jump gives a pun its bytes. NULL if it cannot have that room.
 */
struct window *add_filler(struct layout *layout, uint32_t first, uint8_t room);
/* The hidden instruction to which that one jumps, or NO_INDEX. */
uint32_t hidden_target_of(const struct layout *layout, uint32_t index);
