#include "plan/allocator_flow.h"

#include <string.h>

#include "base/text.h"
#include "code/exits.h"
#include "plan/allocator_names.h"

enum { DEEPEST_HELPER = 12, X86_THREAD_SEGMENT = 0x64 };

/* What one instruction does with the request. */
enum step { STEP_NOTHING, STEP_WORKS, STEP_PASSES_ON, STEP_NEVER_RETURNS };

void allocator_flows_free(struct allocator_flows *flows)
{
	references_free(&flows->references);
	int_map_free(&flows->hooked);
	int_map_free(&flows->places);
	VEC_FREE(flows->known);
}

struct allocator_entry c_entry_of(const struct code_map *map, struct reference reference)
{
	struct allocator_entry entry = c_entry_named(reference.name ?: "");

	for (const struct symbol *alias = symbol_table_find(map->symbols, reference.address);
	     !entry.kind && alias && alias <= VEC_LAST(*map->symbols) &&
	     alias->start == reference.address;
	     alias++)
		entry = c_entry_named(alias->raw);
	return entry;
}

bool is_variable(const struct code_map *map, uint64_t address)
{
	const struct section *section = section_at(&map->sections, address);

	/* The map has no .bss. */
	return !section || strcmp(section->name, ".data") == 0;
}

static bool is_counted(const struct allocator_flows *flows, struct reference reference)
{
	/* Another file's `operator new` is that file's to count, and so is the allocator of std. */
	if (reference.is_import &&
	    (operator_new_named(reference.name).kind || strstr(reference.name, "__rdl_")))
		return true;
	return int_map_get(&flows->hooked, reference.address) ||
	       c_entry_of(flows->references.map, reference).kind;
}

static bool is_import_with_no_return(const char *name)
{
	return strcmp(name, "abort") == 0 || strstr(name, "_throw") ||
	       text_ends_with(name, "_fail") || strcmp(name, "_Unwind_Resume") == 0;
}

static bool leaves_function(const struct listing *listing, const struct instruction *instruction)
{
	return instruction->flow == FLOW_RETURN || instruction->flow == FLOW_COMPUTED_JUMP ||
	       instruction->flow == FLOW_SWITCH ||
	       (instruction->flow == FLOW_JUMP && !part_holds(listing->part, instruction->target));
}

static void add_helper(struct allocator_flow *flow, struct code_part helper)
{
	if (!helper.start)
		return;
	flow->has_several_helpers |= flow->helper.start && flow->helper.start != helper.start;
	flow->helper = helper;
}

static struct allocator_flow follow(struct allocator_flows *flows, uint64_t start, int depth);

/* To load a function's address is taken for a call of it, which comes a little later. */
static enum step follow_instruction(struct allocator_flows *flows, const struct listing *listing,
				    const struct instruction *instruction, int depth,
				    struct allocator_flow *flow)
{
	struct code_map *map = flows->references.map;
	struct reference reference = reference_of(&flows->references, listing, instruction);
	struct allocator_flow callee = {.jumps_on = true};

	if (!reference.address)
		return instruction->flow == FLOW_CALL || instruction->flow == FLOW_COMPUTED_JUMP ||
				       (map->file->header.e_machine == EM_X86_64 &&
					*listing_bytes(listing, instruction->address) ==
						X86_THREAD_SEGMENT)
			       ? STEP_WORKS
			       : STEP_NOTHING;
	if (!is_counted(flows, reference)) {
		if (reference.is_import)
			return is_import_with_no_return(reference.name) ? STEP_NEVER_RETURNS
									: STEP_WORKS;
		if (!is_own_code(&map->sections, reference.address))
			return is_variable(map, reference.address) ? STEP_WORKS : STEP_NOTHING;
		callee = follow(flows, reference.address, depth + 1);
	}
	if (callee.never_returns)
		return instruction->flow == FLOW_ONWARD ? STEP_NOTHING : STEP_NEVER_RETURNS;
	*(leaves_function(listing, instruction) ? &flow->jumps_on : &flow->calls_on) |=
		callee.jumps_on;
	flow->has_several_helpers |= callee.has_several_helpers;
	add_helper(flow, callee.helper);
	if (callee.calls_on)
		add_helper(flow, callee.code);
	return !callee.serves_itself && (callee.jumps_on || callee.calls_on || callee.helper.start)
		       ? STEP_PASSES_ON
		       : STEP_WORKS;
}

/* A place on a path is an instruction's address, doubled, plus one if there was work before it. */
static bool can_return_after_work(const struct listing *listing, const enum step *steps)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(uint64_t) next CLEANUP_VEC = {0};
	bool can_return = false;

	for (*VEC_PUSH(next) = 2 * listing->part.start; next.count > 0 && !can_return;) {
		uint64_t place = next.items[--next.count];
		const struct instruction *at = listing_find(listing, place / 2);

		if (!at || (*int_map_place(&seen, place))++)
			continue;

		enum step step = steps[at - listing->code.items];
		bool goes_on = step <= STEP_WORKS;
		bool has_worked = place % 2 || step == STEP_WORKS;

		can_return = goes_on && has_worked && leaves_function(listing, at);
		if (at->flow == FLOW_JUMP)
			*VEC_PUSH(next) = 2 * at->target + has_worked;
		if (at->condition)
			*VEC_PUSH(next) = place + 2 * (uint64_t)at->length;
		else if (goes_on && falls_through(at))
			*VEC_PUSH(next) = 2 * (at->address + at->length) + has_worked;
	}
	return can_return;
}

static struct allocator_flow follow(struct allocator_flows *flows, uint64_t start, int depth)
{
	struct allocator_flow flow = {.code = listed_function_at(flows->references.map, start),
				      .serves_itself = true};
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	size_t place = int_map_get(&flows->places, start);

	if (place)
		return flows->known.items[place - 1];
	if (depth > DEEPEST_HELPER || code_map_decode(flows->references.map, flow.code, &listing))
		return flow;
	/* This stands for it in a recursion. */
	*VEC_ADD(flows->known) = flow;
	place = *int_map_place(&flows->places, start) = flows->known.count;

	enum step *steps CLEANUP(free) = allocate(listing.code.count, sizeof(*steps));

	flow.never_returns = true;
	VEC_FOR (instruction, listing.code)
		flow.never_returns &= !leaves_function(&listing, instruction);
	for (size_t i = 0; !flow.never_returns && i < listing.code.count; i++)
		steps[i] =
			follow_instruction(flows, &listing, &listing.code.items[i], depth, &flow);
	flow.serves_itself = can_return_after_work(&listing, steps);
	return flows->known.items[place - 1] = flow;
}

struct allocator_flow allocator_flow_of(struct allocator_flows *flows, uint64_t start)
{
	return follow(flows, start, 0);
}

/* A library reaches its own exported functions as it does imports. 0 if it has no such one. */
static uint64_t own_definition(const struct code_map *map, const char *name)
{
	VEC_FOR (symbol, *map->symbols)
		if (!symbol->is_indirect && strcmp(symbol->raw, name) == 0)
			return symbol->start;
	return 0;
}

/* Appends where the code of an unwind entry jumps to. False if some of that is not known. */
static bool add_destinations(struct allocator_flows *flows, struct code_part part,
			     address_list *destinations)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	if (code_map_decode(flows->references.map, part, &listing))
		return false;
	VEC_FOR (instruction, listing.code) {
		if (instruction->flow == FLOW_RETURN || instruction->flow == FLOW_SWITCH ||
		    !leaves_function(&listing, instruction))
			continue;

		struct reference reference =
			reference_of(&flows->references, &listing, instruction);
		uint64_t address = reference.is_import
					   ? own_definition(flows->references.map, reference.name)
					   : reference.address;

		if (!address)
			return false;
		*VEC_ADD(*destinations) = address;
	}
	return true;
}

bool may_jump_to_entry(struct allocator_flows *flows, uint64_t start)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	address_list next CLEANUP_VEC = {0};
	bool may_jump = false;

	for (*VEC_ADD(next) = start; next.count > 0 && !may_jump;) {
		uint64_t address = next.items[--next.count];
		const struct unwind_entry *code =
			unwind_table_find(&flows->references.map->unwind_entries, address);

		may_jump = !code || (address != start && int_map_get(&flows->hooked, address)) ||
			   (!(*int_map_place(&seen, code->part.start))++ &&
			    !add_destinations(flows, code->part, &next));
	}
	return may_jump;
}
