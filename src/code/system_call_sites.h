/* Every place in a file's code that makes a system call, and where hooks can lie around it. */
#pragma once

#include "code/branch_targets.h"

/* Where a hook finds its number and its arguments. */
enum system_call_way {
	BY_INSTRUCTION,
	/* In those of a function of libc's, which must not be changed: see check_cancellation. */
	BY_CANCELLABLE_CALL,
};

enum { ANY_SYSTEM_CALL = -1 };

struct system_call_place {
	enum system_call_way way;
	/* ANY_SYSTEM_CALL unless it is certain. */
	int number;
	/* Why it can have no hooks, or NULL. */
	const char *obstacle;
	VEC(struct approach {
		uint64_t address;
		/* Else the hook lies behind that instruction; or before it, if that is the call. */
		bool is_jump;
	}) approaches;
	/* Where the code goes on, or 0 if it does not. */
	uint64_t next;
};

typedef VEC(struct system_call_place) system_call_places;

bool system_call_never_returns(int number);

/* `edges` are all the file's. Code that lies in no region becomes one, as for find_system_calls. */
void find_system_call_places(struct branch_targets *branch_targets, code_edges *edges,
			     system_call_places *places);
void system_call_places_free(system_call_places *places);
