/* Where the calls return to that have left their function unseen, for rust_perf to hook. */
#pragma once

#include "core/portable.h"

enum { MAX_UNKNOWN_CALLERS = 4096, CALLER_PROBES = 4 };

struct unknown_callers {
	/*
	 * A call that began before this time may have returned before its caller had hooks, and so
	 * proves nothing by still waiting. In the engine's clock.
	 */
	uint64_t hooked_since;
	uint64_t has_new;
	/* A hash set. An address stays, so that it is reported once. */
	uint64_t addresses[MAX_UNKNOWN_CALLERS];
	/* The process that reported it, until rust_perf has seen that. */
	uint32_t pids[MAX_UNKNOWN_CALLERS];
};

/* The place at which the address is new, or MAX_UNKNOWN_CALLERS. */
SHARED uint64_t add_unknown_caller(struct unknown_callers *callers, uint64_t address)
{
	for (uint32_t probe = 0; probe < CALLER_PROBES; probe++) {
		uint64_t at = slot_for_key(address, MAX_UNKNOWN_CALLERS) + probe;

		OPAQUE(at);
		at %= MAX_UNKNOWN_CALLERS;
		if (LOAD_ONCE(callers->addresses[at]) == address)
			break;
		if (compare_and_swap(&callers->addresses[at], 0, address))
			return at;
	}
	return MAX_UNKNOWN_CALLERS;
}
