#include "agent/calls/edges.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "agent/machine/stub.h"
#include "core/machine.h"

enum {
	MAX_INSTRUMENTED_OBJECTS = 1024,
	/* A whole number of pages of stubs. */
	STUBS_AT_ONCE = 4096,
	MAX_PROBES = 64,
};

static struct object {
	/* NULL while the entry is free. */
	const struct call_plan *plan;
	uintptr_t load_bias;
} objects[MAX_INSTRUMENTED_OBJECTS];

static uint32_t objects_used;
static uint32_t edges_used = 1;
static uint32_t stubs_ready;
uint32_t edge_index[1 << EDGE_INDEX_BITS];
uint8_t scope_hints[SCOPE_HINTS];

static bool holds(const struct object *object, uintptr_t address)
{
	return object->plan && address - object->load_bias >= object->plan->code_start &&
	       address - object->load_bias < object->plan->code_end;
}

static bool find_object(uintptr_t address, struct object *found)
{
	for (uint32_t i = 0; i < LOAD_ONCE(objects_used); i++) {
		found->plan = __atomic_load_n(&objects[i].plan, __ATOMIC_ACQUIRE);
		found->load_bias = objects[i].load_bias;
		if (holds(found, address))
			return true;
	}
	return false;
}

static const struct code_range *find_range(const struct code_range *ranges, size_t count,
					   uint64_t address)
{
	while (count > 0) {
		const struct code_range *middle = ranges + count / 2;

		if (address < middle->start) {
			count /= 2;
		} else if (address >= middle->end) {
			ranges = middle + 1;
			count -= count / 2 + 1;
		} else {
			return middle;
		}
	}
	return NULL;
}

const struct code_range *unusual_frame_at(uintptr_t address)
{
	struct object object;

	if (!find_object(address, &object))
		return NULL;
	return find_range(object.plan->ranges + object.plan->function_count,
			  object.plan->unusual_frame_count, address - object.load_bias);
}

/* Threads that add one edge at once may each get a copy, which does no harm. */
static const struct edge *add_edge(uint32_t *entry, uintptr_t callee, uintptr_t return_address,
				   uint32_t marks)
{
	struct object object;

	if (!find_object(callee, &object) || LOAD_ONCE(edges_used) >= LOAD_ONCE(stubs_ready))
		return NULL;

	const struct call_plan *plan = object.plan;
	uint64_t address = callee - object.load_bias;
	const struct code_range *function = find_range(plan->ranges, plan->function_count, address);
	uint32_t number = __sync_fetch_and_add(&edges_used, 1);

	if (number >= LOAD_ONCE(stubs_ready))
		return NULL;
	edges[number].return_address = return_address;
	edges[number].callee = callee;
	edges[number].callee_id = plan->first_id + (uint32_t)(address - plan->code_start);
	edges[number].marks = marks | (function ? function->marks : 0);
	__sync_bool_compare_and_swap(entry, 0, number);
	return &edges[number];
}

const struct edge *edge_find(uintptr_t callee, uintptr_t return_address, bool inherits_scope)
{
	uint32_t hash = edge_hash(callee, return_address);
	uint32_t marks = inherits_scope ? MARK_INHERITS_SCOPE : 0;

	for (uint32_t probe = 0; probe < MAX_PROBES; probe++) {
		uint32_t *entry = &edge_index[(hash + probe * probe) % (1U << EDGE_INDEX_BITS)];
		const struct edge *edge = &edges[__atomic_load_n(entry, __ATOMIC_ACQUIRE)];

		/* The edge of an unloaded object keeps its stub, and gives up its entry. */
		if (!edge->callee) {
			__sync_bool_compare_and_swap(entry, (uint32_t)(edge - edges), 0);
			return add_edge(entry, callee, return_address, marks);
		}
		if (edge->callee == callee && edge->return_address == return_address &&
		    (edge->marks & MARK_INHERITS_SCOPE) == marks)
			return edge;
	}
	return NULL;
}

/* Stubs are written ahead of their edges, so that no page is ever writable and executable. */
static bool prepare_stubs(uint64_t more, uint8_t frame_offset)
{
	uint32_t wanted = (uint32_t)MIN(roundup(stubs_ready + more, STUBS_AT_ONCE), MAX_EDGES);

	for (uint32_t number = stubs_ready; number < wanted; number++)
		return_stub_write(return_stubs[number], &edges[number].return_address,
				  frame_offset);
	if (!safe_mprotect((uintptr_t)return_stubs + (size_t)stubs_ready * RETURN_STUB_BYTES,
			   (size_t)(wanted - stubs_ready) * RETURN_STUB_BYTES,
			   PROT_READ | PROT_EXEC))
		return false;
	__atomic_store_n(&stubs_ready, wanted, __ATOMIC_RELEASE);
	return true;
}

static void hint_at_scopes(const struct call_plan *plan, uintptr_t load_bias)
{
	for (const struct code_range *range = plan->ranges;
	     range < plan->ranges + plan->function_count; range++) {
		uintptr_t last = (load_bias + range->end) >> SCOPE_HINT_SHIFT;

		for (uintptr_t at = (load_bias + range->start) >> SCOPE_HINT_SHIFT;
		     (range->marks & (MARK_SCOPE | MARK_MUTE)) && at <= last; at++)
			scope_hints[at % SCOPE_HINTS] = 1;
	}
}

bool edges_add_object(const struct call_plan *plan, uintptr_t load_bias, uint8_t frame_offset)
{
	uint32_t index = 0;

	while (index < objects_used && objects[index].plan)
		index++;
	if (index == MAX_INSTRUMENTED_OBJECTS ||
	    !prepare_stubs((plan->code_end - plan->code_start) / CODE_BYTES_FOR_A_STUB +
				   4 * STUBS_AT_ONCE,
			   frame_offset))
		return false;
	hint_at_scopes(plan, load_bias);
	objects[index].load_bias = load_bias;
	__atomic_store_n(&objects[index].plan, plan, __ATOMIC_RELEASE);
	if (index == objects_used)
		__atomic_store_n(&objects_used, index + 1, __ATOMIC_RELEASE);
	return true;
}

void edges_remove_object(const struct call_plan *plan)
{
	for (struct object *object = objects; object < objects + objects_used; object++) {
		if (object->plan != plan)
			continue;
		for (uint32_t number = 1; number < MIN(LOAD_ONCE(edges_used), stubs_ready);
		     number++)
			if (holds(object, edges[number].callee))
				edges[number].callee = 0;
		__atomic_store_n(&object->plan, NULL, __ATOMIC_RELEASE);
	}
}
