/*
 * The edges of the call graph that the process has run so far, each with a return stub.
 *
 * mcount tells only of entries, so the return address is replaced with the stub of its edge. The
 * stub records the exit and jumps to the real address, and its unwind rules name that address.
 * Since an edge never changes, nothing depends on a shadow stack: exceptions, longjmp, coroutines
 * and debuggers work whichever unwinder the program has.
 */
#pragma once

#include "core/call_plan.h"
#include "core/portable.h"

/* The stubs must lie in the library, under its unwind rule, so it is built in two sizes. */
#ifndef EDGE_BITS
#define EDGE_BITS FEW_EDGE_BITS
#endif
#define MAX_EDGES (1 << EDGE_BITS)
#define RETURN_STUB_BYTES 16

enum {
	EDGE_INDEX_BITS = EDGE_BITS + 1,
	SCOPE_HINTS = 1 << 16,
	SCOPE_HINT_SHIFT = 4,
	/* Beside the call marks: a function that began a scope made a tail call to this one. */
	MARK_INHERITS_SCOPE = 8,
};

struct edge {
	/* First, because the stub jumps through it. 0 for -finstrument-functions. */
	uintptr_t return_address;
	uintptr_t callee;
	uint32_t callee_id;
	uint32_t marks;
	uint64_t unused;
};

#pragma GCC visibility push(hidden)
/* Edge 0 matches nothing. The stubs lie before the edges, in the same order. */
extern unsigned char return_stubs[MAX_EDGES][RETURN_STUB_BYTES];
extern struct edge edges[MAX_EDGES];
extern uint32_t edge_index[1 << EDGE_INDEX_BITS];
/* Indexed by part of an address. 0 means that no function there begins a scope. */
extern uint8_t scope_hints[SCOPE_HINTS];
#pragma GCC visibility pop

SHARED uint32_t edge_hash(uintptr_t callee, uintptr_t return_address)
{
	return (uint32_t)((callee * 8 + return_address) * 0x9e3779b1U) >> (32 - EDGE_INDEX_BITS);
}

/* The edge whose stub holds `address`, or NULL. */
SHARED const struct edge *edge_of_stub(uintptr_t address)
{
	uintptr_t offset = address - (uintptr_t)return_stubs;

	return offset < sizeof(return_stubs) ? &edges[offset / RETURN_STUB_BYTES] : NULL;
}

/* Finds or adds an edge, on the hit path. NULL if there is no room, or the callee is unknown. */
const struct edge *edge_find(uintptr_t callee, uintptr_t return_address, bool inherits_scope);
/* The rule for a call of mcount whose frame is unusual, or NULL. */
const struct code_range *unusual_frame_at(uintptr_t address);

/* These two run under the patch lock. `plan` must stay until it is removed. */
bool edges_add_object(const struct call_plan *plan, uintptr_t load_bias, uint8_t frame_offset);
void edges_remove_object(const struct call_plan *plan);
