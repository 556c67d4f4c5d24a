/*
 * What a function does with a request for memory. `operator new` and Rust's global allocator may
 * pass each one on to malloc or its like, where it is counted even if they were inlined. Or they
 * may serve some themselves, and then need a hook of their own.
 */
#pragma once

#include "code/references.h"

struct allocator_flow {
	struct code_part code;
	/* It may return after it has done some work, and has passed nothing on. */
	bool serves_itself;
	/* How it may reach an entry: by jumps alone, or by a call in its own code. */
	bool jumps_on;
	bool calls_on;
	/* Another function, whose call reaches an entry for it. All zeros if there is none. */
	struct code_part helper;
	bool has_several_helpers;
	bool never_returns;
};

/* All zeros but for `references.map` is a new one. */
struct allocator_flows {
	struct references references;
	/* By their starts: functions that have hooks, though they have no name of malloc's kind. */
	struct int_map hooked;
	/* By the start of each function that was followed: its place in `known`, plus one. */
	struct int_map places;
	VEC(struct allocator_flow) known;
};

void allocator_flows_free(struct allocator_flows *flows);
struct allocator_flow allocator_flow_of(struct allocator_flows *flows, uint64_t start);
/* Whether jumps alone may lead from the function to another that is counted. True if in doubt. */
bool may_jump_to_entry(struct allocator_flows *flows, uint64_t start);

/* The malloc, or its like, that is referred to. All zeros for anything else. */
struct allocator_entry c_entry_of(const struct code_map *map, struct reference reference);
/* Whether it is data that the program can change. */
bool is_variable(const struct code_map *map, uint64_t address);
