/*
 * Whether an allocator's hooks see all that it does. Where it was inlined they do not, and a build
 * seldom has the debug information to say so.
 */
#pragma once

#include "plan/allocator_flow.h"

/*
 * Whether some other function has a copy of a hooked one. `announcer` is the function that Rust
 * calls before each allocation, so that code which does not call it has none; 0 for C++.
 */
bool is_hooked_allocator_inlined(struct allocator_flows *flows, uint64_t announcer);

/* For Rust with no symbol for its global allocator: whether that is System, or a wrapper of
 * malloc's like. */
bool has_only_passing_allocator(struct allocator_flows *flows);
