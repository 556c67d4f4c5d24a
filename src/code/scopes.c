#include "code/scopes.h"

#include <string.h>

#include "base/name_table.h"
#include "code/exits.h"
#include "code/function_code.h"

/* A function this short, which begins with an end, is as good as the end itself. */
enum { END_FUNCTION_BYTES = 16 };

/* What is known of an instruction. */
enum { IS_JUMPED_TO = 1, MAY_BE_INSIDE = 2, IS_INSIDE = 4, IS_OUTSIDE = 8, IS_UNSTARTED = 16 };

struct scope {
	struct scope_search *search;
	const struct scope_sites *sites;
	struct function_code code;
	struct int_map marks;
	/* Those that it has or calls. */
	struct int_map *known_ends;
};

#define FOR_EACH_INSTRUCTION(at, scope)       \
	FOR_EACH_PART (part_, &(scope)->code) \
		VEC_FOR (at, part_->code)

static void scope_free(struct scope *scope)
{
	function_code_free(&scope->code);
	int_map_free(&scope->marks);
}

static bool add_part_around(struct scope *scope, uint64_t address)
{
	struct code_map *map = scope->search->map;
	const struct unwind_entry *listed = unwind_table_find(&map->unwind_entries, address);
	const struct symbol *symbol = symbol_table_find(map->symbols, address);

	if (part_at(&scope->code, address))
		return true;
	return (listed || symbol) &&
	       !function_code_add(&scope->code, map,
				  listed ? listed->part
					 : (struct code_part){symbol->start, symbol->end});
}

static uint64_t hash_before_suffix(const char *symbol)
{
	return bytes_hash(symbol, strcspn(symbol, "."));
}

/* Only a table of jumps may lead there. Returns 0 if there is none. */
static uint64_t named_cold_part(struct scope_search *search, uint64_t address)
{
	const struct symbol *own = symbol_table_find(search->map->symbols, address);

	if (!TAKE_LEAVING(search->has_read_cold_parts, true)) {
		VEC_FOR (symbol, *search->map->symbols)
			if (is_cold_part(symbol->raw))
				*int_map_place(&search->cold_parts,
					       hash_before_suffix(symbol->raw)) = symbol->start;
	}
	return own ? int_map_get(&search->cold_parts, hash_before_suffix(own->raw)) : 0;
}

static bool is_tail_call(const struct code_map *map, const struct instruction *jump)
{
	const struct symbol *symbol = symbol_table_find(map->symbols, jump->target);

	return !(symbol && is_cold_part(symbol->raw)) &&
	       code_map_frame_at(map, jump->address) != SHAPE_BUILT;
}

static bool read_function(struct scope *scope, uint64_t address)
{
	uint64_t cold = named_cold_part(scope->search, address);

	if (!add_part_around(scope, address) || (cold && !add_part_around(scope, cold)))
		return false;
	FOR_EACH_INSTRUCTION (at, scope)
		if (at->flow == FLOW_JUMP && !instruction_at(&scope->code, at->target) &&
		    !is_tail_call(scope->search->map, at) && !add_part_around(scope, at->target))
			return false;
	return true;
}

bool scope_of_function(struct scope_search *search, uint64_t start, code_parts *inside)
{
	struct scope scope CLEANUP_IN_PLACE(scope_free) = {.search = search};

	if (!read_function(&scope, start))
		return false;
	FOR_EACH_PART (part, &scope.code)
		*VEC_ADD(*inside) = part->part;
	return true;
}

/* For an instruction that names a function which is nothing but an end: that end, and else 0. */
static uint64_t end_named_by(const struct scope *scope, const struct instruction *at)
{
	const unwind_table *entries = &scope->search->map->unwind_entries;

	if (!at->target || instruction_at(&scope->code, at->target))
		return 0;
	for (uint64_t end = at->target; end < at->target + END_FUNCTION_BYTES; end++)
		if (int_map_get(&scope->sites->ends, end) &&
		    unwind_table_find(entries, end) == unwind_table_find(entries, at->target))
			return end;
	return 0;
}

/* The test of an end's semaphore counts as the end, since it is set while we look. */
static bool is_end(const struct scope *scope, const struct instruction *at)
{
	return int_map_get(&scope->sites->ends, at->address) ||
	       (at->target && int_map_get(&scope->sites->end_semaphores, at->target)) ||
	       ((at->flow == FLOW_CALL || at->flow == FLOW_JUMP) && end_named_by(scope, at));
}

static bool is_start(const struct scope *scope, const struct instruction *at)
{
	return int_map_get(&scope->sites->starts, at->address);
}

/* As with an end, the test of its semaphore counts. */
static bool may_start(const struct scope *scope, const struct instruction *at)
{
	return at->target && int_map_get(&scope->sites->start_semaphores, at->target);
}

/* As at the end of an array of variable length. Later calls may then lie above the start. */
static bool resets_stack(const struct scope *scope, const struct listing *part,
			 const struct instruction *at)
{
	struct register_effect effect = register_effect_of(
		scope->search->map->file->header.e_machine, listing_bytes(part, at->address), at);

	return effect.source != NO_REGISTER && effect.written >> STACK_POINTER & 1;
}

/* After a call that never returns comes unrelated code, to which some jump leads. */
static bool may_not_return(const struct scope *scope, const struct instruction *call)
{
	const struct instruction *next = instruction_at(&scope->code, call->address + call->length);

	while (next && next->is_padding && !is_start(scope, next) && !is_end(scope, next) &&
	       !(int_map_get(&scope->marks, next->address) & IS_JUMPED_TO))
		next = instruction_at(&scope->code, next->address + next->length);
	return !next || (int_map_get(&scope->marks, next->address) & IS_JUMPED_TO);
}

/* Returns whether the flow stays in the function, and comes to no other start. */
static bool mark_flow(struct scope *scope, uint64_t from, uint64_t mark)
{
	VEC(uint64_t) next CLEANUP_VEC = {0};
	bool is_closed = true;

	for (*VEC_PUSH(next) = from; next.count > 0;) {
		const struct instruction *at =
			instruction_at(&scope->code, next.items[--next.count]);

		is_closed &= at && !is_start(scope, at) && at->flow != FLOW_RETURN;
		if (!at || is_start(scope, at) || (int_map_get(&scope->marks, at->address) & mark))
			continue;
		*int_map_place(&scope->marks, at->address) |= mark;
		if ((mark != IS_OUTSIDE && is_end(scope, at)) ||
		    (mark == IS_UNSTARTED && may_start(scope, at)))
			continue;
		if (at->flow == FLOW_JUMP)
			*VEC_PUSH(next) = at->target;
		if (falls_through(at) &&
		    (at->flow != FLOW_CALL || mark == MAY_BE_INSIDE || !may_not_return(scope, at)))
			*VEC_PUSH(next) = at->address + at->length;
	}
	return is_closed;
}

/* Unoptimised, a scope of C calls its end through a pointer. It ends by construction. */
static bool has_one_unoptimised_scope(const struct scope *scope)
{
	size_t starts = 0;
	bool takes_end = false;

	FOR_EACH_INSTRUCTION (at, scope) {
		starts += is_start(scope, at);
		takes_end |= at->flow == FLOW_ONWARD && end_named_by(scope, at);
	}
	return takes_end && starts == 1;
}

static bool mark_scope(struct scope *scope)
{
	bool is_closed = true;
	bool has_end = false;

	FOR_EACH_INSTRUCTION (at, scope) {
		/* A jump back is a loop's, whose head may well follow a call. */
		if (at->flow == FLOW_JUMP &&
		    (at->target > at->address || !part_holds(part_->part, at->target)))
			*int_map_place(&scope->marks, at->target) = IS_JUMPED_TO;
		*int_map_place(scope->known_ends, int_map_get(&scope->sites->ends, at->address)
							  ? at->address
							  : end_named_by(scope, at)) = true;
	}
	if (has_one_unoptimised_scope(scope))
		return true;
	FOR_EACH_INSTRUCTION (at, scope) {
		if (is_start(scope, at)) {
			mark_flow(scope, at->address + at->length, MAY_BE_INSIDE);
			is_closed &= mark_flow(scope, at->address + at->length, IS_INSIDE);
		} else if (is_end(scope, at)) {
			mark_flow(scope, at->address, IS_OUTSIDE);
		}
	}
	if (code_map_frame_at(scope->search->map, scope->code.parts->part.start) == SHAPE_BARE) {
		mark_flow(scope, scope->code.parts->part.start, IS_OUTSIDE);
		mark_flow(scope, scope->code.parts->part.start, IS_UNSTARTED);
	}
	FOR_EACH_INSTRUCTION (at, scope) {
		uint64_t marks = int_map_get(&scope->marks, at->address);

		/* The flow is lost at a table of jumps and at some calls. But an end that needs no
		 * start shows that a call may be left open. */
		if (is_end(scope, at) ? marks & IS_UNSTARTED
				      : (marks & IS_INSIDE) && resets_stack(scope, part_, at))
			return false;
		has_end |= is_end(scope, at) && (marks & MAY_BE_INSIDE);
	}
	return is_closed && has_end;
}

/* What no flow was seen to reach, such as a handler of exceptions, may be inside too. */
static void add_inside(const struct scope *scope, code_parts *inside)
{
	FOR_EACH_INSTRUCTION (at, scope) {
		if ((int_map_get(&scope->marks, at->address) & (IS_OUTSIDE | MAY_BE_INSIDE)) ==
		    IS_OUTSIDE)
			continue;
		if (inside->count == 0 || VEC_LAST(*inside)->end != at->address)
			VEC_ADD(*inside)->start = at->address;
		VEC_LAST(*inside)->end = at->address + at->length;
	}
}

bool scope_of_probes(struct scope_search *search, const struct scope_sites *sites,
		     code_parts *inside)
{
	struct int_map known_ends CLEANUP_IN_PLACE(int_map_free) = {0};
	struct int_map known_starts CLEANUP_IN_PLACE(int_map_free) = {0};

	INT_MAP_FOR (start, sites->starts) {
		struct scope scope CLEANUP_IN_PLACE(scope_free) = {search, sites,
								   .known_ends = &known_ends};

		if (int_map_get(&known_starts, start->key))
			continue;
		if (!read_function(&scope, start->key) || !mark_scope(&scope))
			return false;
		FOR_EACH_INSTRUCTION (at, &scope)
			if (is_start(&scope, at))
				*int_map_place(&known_starts, at->address) = true;
		add_inside(&scope, inside);
	}
	/* An end in some other function shows that a call can outlast the one that starts it. */
	INT_MAP_FOR (end, sites->ends)
		if (!int_map_get(&known_ends, end->key))
			return false;
	return true;
}

void scope_search_free(struct scope_search *search)
{
	int_map_free(&search->cold_parts);
}
