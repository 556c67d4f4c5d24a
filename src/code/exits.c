#include "code/exits.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "code/function_code.h"

enum { SWITCH_INSTRUCTIONS = 5, MOST_UNSIZED_BYTES = 4096 };

struct body {
	struct code_map *map;
	struct function_code code;
	bool has_computed_jumps;
	bool has_calls;
	/* It takes the address of something inside itself. */
	bool points_at_itself;
	uint64_t start;
	uint64_t entry;
	/* Found when it is first needed. */
	struct int_map reached;
};

static void body_free(struct body *body)
{
	function_code_free(&body->code);
	int_map_free(&body->reached);
}

bool is_boilerplate(const struct symbol *symbol)
{
	static const char *const names[] = {"deregister_tm_clones", "register_tm_clones",
					    "__do_global_dtors_aux", "frame_dummy", "__restore_rt"};

	for (size_t i = 0; !symbol->has_size && i < COUNT_OF(names); i++)
		if (strcmp(symbol->raw, names[i]) == 0)
			return true;
	/* These may have a size, which musl gives as 1. Only arm64 has the third. */
	return strcmp(symbol->raw, "_init") == 0 || strcmp(symbol->raw, "_fini") == 0 ||
	       strcmp(symbol->raw, "call_weak_fn") == 0 || text_after(symbol->raw, "_.probe_end.");
}

bool goes_to_vdso(const char *symbol)
{
	symbol += strspn(symbol, "_");
	return strcmp(symbol, "gettimeofday") == 0 || strcmp(symbol, "time") == 0;
}

bool is_cold_part(const char *symbol)
{
	const char *mark = strstr(symbol, ".cold");

	/* That is clang's name for a section of basic blocks. */
	if (strstr(symbol, ".__part."))
		return true;
	return mark && !mark[strlen(".cold") + strspn(mark + strlen(".cold"), ".0123456789")];
}

static struct instruction_details details_of(const struct body *body,
					     const struct instruction *instruction)
{
	return inspect_instruction(
		body->map->file->header.e_machine,
		listing_bytes(part_at(&body->code, instruction->address), instruction->address),
		instruction);
}

/* Assembly with no size ends where its flow does, unless a jump leads further. Data may follow. */
static uint64_t end_of_flow(struct code_map *map, const struct symbol *symbol)
{
	const struct section *home = section_at(&map->sections, symbol->start);
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	struct code_part part = {symbol->start,
				 MIN(symbol->end, symbol->start + MOST_UNSIZED_BYTES)};
	uint64_t farthest = 0;

	if (!is_own_code(&map->sections, part.start) || is_boilerplate(symbol))
		return part.start;
	part.end = MIN(part.end, home->end);
	code_map_decode(map, part, &listing);
	VEC_FOR (instruction, listing.code) {
		if (instruction->flow == FLOW_JUMP && part_holds(part, instruction->target))
			farthest = MAX(farthest, instruction->target);
		if (!falls_through(instruction) && instruction->address >= farthest)
			return instruction->address + instruction->length;
	}
	return part.start;
}

struct code_part listed_function_at(const struct code_map *map, uint64_t start)
{
	const struct symbol *symbol = symbol_table_find(map->symbols, start);
	const struct unwind_entry *listed = unwind_table_find(&map->unwind_entries, start);

	if (symbol && symbol->start == start && symbol->has_size)
		return (struct code_part){start, symbol->end};
	return listed && listed->part.start == start ? listed->part : (struct code_part){0};
}

struct code_part function_starting_at(struct code_map *map, uint64_t start)
{
	struct code_part listed = listed_function_at(map, start);
	const struct symbol *symbol = listed.end ? NULL : symbol_table_find(map->symbols, start);

	if (symbol && symbol->start == start && !unwind_table_find(&map->unwind_entries, start))
		return (struct code_part){start, end_of_flow(map, symbol)};
	return (struct code_part){start, listed.end ?: start};
}

/* A jump out with the frame still built is no tail call, nor is one into another's middle. */
static const char *follow_jump(struct body *body, uint64_t from, uint64_t to)
{
	const struct symbol *symbol = symbol_table_find(body->map->symbols, to);
	const struct unwind_entry *listed = unwind_table_find(&body->map->unwind_entries, to);

	if (symbol && symbol->has_size && is_cold_part(symbol->raw))
		return function_code_add(&body->code, body->map,
					 (struct code_part){symbol->start, symbol->end});
	if ((symbol && symbol->start == to) || !is_own_code(&body->map->sections, to))
		return NULL;
	if (code_map_frame_at(body->map, from) != SHAPE_BUILT &&
	    (!listed || listed->part.start == to || part_holds(listed->part, body->start)))
		return NULL;
	return listed ? function_code_add(&body->code, body->map, listed->part)
		      : "it jumps to code that has no symbol and no unwind table";
}

/* LLVM points the jumps of cases that cannot happen just past the end. */
static bool leaves(const struct body *body, const struct instruction *jump)
{
	return !part_at(&body->code, jump->target) &&
	       (jump->target != body->code.parts->part.end ||
		code_map_frame_at(body->map, jump->address) != SHAPE_BUILT);
}

static const char *decode_body(struct body *body)
{
	const char *obstacle = function_code_add(&body->code, body->map,
						 function_starting_at(body->map, body->start));

	FOR_EACH_PART (part, &body->code)
		VEC_FOR (instruction, part->code)
			if (!obstacle && instruction->flow == FLOW_JUMP &&
			    leaves(body, instruction))
				obstacle = follow_jump(body, instruction->address,
						       instruction->target);
	return obstacle;
}

/* glibc jumps over the prefix of an atomic instruction while there is only one thread. */
static bool skips_lock(const struct body *body, uint64_t target)
{
	enum { X86_LOCK = 0xf0 };

	return instruction_at(&body->code, target - 1) &&
	       *listing_bytes(part_at(&body->code, target - 1), target - 1) == X86_LOCK;
}

static const char *check_references(struct body *body, const struct listing *part)
{
	VEC_FOR (instruction, part->code) {
		body->has_computed_jumps |=
			instruction->flow == FLOW_COMPUTED_JUMP || instruction->flow == FLOW_SWITCH;
		body->has_calls |= instruction->flow == FLOW_CALL;
		if (!instruction->target || !part_at(&body->code, instruction->target))
			continue;
		if (instruction->touches_target)
			return "it has data among its code";
		if (instruction->flow == FLOW_JUMP &&
		    !instruction_at(&body->code, instruction->target) &&
		    !skips_lock(body, instruction->target))
			return "it jumps into the middle of an instruction";
		if (instruction->flow == FLOW_CALL && instruction->target != body->start)
			return "it calls into itself";
		body->points_at_itself |=
			instruction->flow != FLOW_JUMP && instruction->target != body->start;
	}
	return NULL;
}

void list_cases(const struct function_code *code, const struct sections *sections,
		struct code_part table, size_t entry_bytes, address_list *cases)
{
	for (struct cursor entries = data_at(sections, table.start); entries.address < table.end;) {
		uint64_t next = (entry_bytes == sizeof(uint64_t) ? 0 : table.start) +
				(uint64_t)cursor_signed(&entries, entry_bytes);

		if (entries.has_failed || !instruction_at(code, next))
			break;
		*VEC_ADD(*cases) = next;
	}
}

/* From any table of distances that it names. */
static void add_cases(const struct body *body, address_list *cases)
{
	FOR_EACH_PART (part, &body->code)
		VEC_FOR (instruction, part->code)
			if (instruction->target && instruction->flow == FLOW_ONWARD &&
			    !instruction->touches_target)
				list_cases(&body->code, &body->map->sections,
					   (struct code_part){instruction->target, UINT64_MAX},
					   sizeof(int32_t), cases);
}

/* Only the last instruction of each straight run is marked, and every exit is such a one. */
static void mark_reached(struct body *body)
{
	address_list waiting = {0};

	if (body->has_computed_jumps)
		add_cases(body, &waiting);
	for (*VEC_ADD(waiting) = body->start; waiting.count > 0;) {
		uint64_t address = waiting.items[--waiting.count];
		const struct instruction *instruction = instruction_at(&body->code, address);
		const struct listing *part = part_at(&body->code, address);

		while (instruction && instruction->flow <= FLOW_CALL &&
		       instruction < VEC_LAST(part->code))
			instruction++;
		if (!instruction ||
		    TAKE_LEAVING(*int_map_place(&body->reached, instruction->address), 1))
			continue;
		if (instruction->flow == FLOW_JUMP)
			*VEC_ADD(waiting) = instruction->target;
		if (falls_through(instruction))
			*VEC_ADD(waiting) = instruction->address + instruction->length;
	}
	VEC_FREE(waiting);
}

static bool is_reached(struct body *body, uint64_t address)
{
	if (body->reached.count == 0)
		mark_reached(body);
	return int_map_get(&body->reached, address);
}

/* Passes over what the kernel would refuse or have to step, as long as the arguments stay. */
static uint64_t choose_entry(const struct body *body)
{
	const struct instruction *entry = body->code.parts->code.items;

	for (; entry < VEC_LAST(body->code.parts->code) && entry->flow == FLOW_ONWARD; entry++) {
		struct instruction_details details = details_of(body, entry);

		if ((details.is_probeable && !entry->is_marker) || !details.keeps_arguments)
			break;
	}
	return entry->address;
}

/* movslq, add and jmp, where a table of distances leads into the function. */
static bool is_x86_switch(const struct body *body, const struct instruction *jump)
{
	const struct listing *part = part_at(&body->code, jump->address);
	const char *wanted = "\x01\x63";

	for (const struct instruction *at = jump;
	     *wanted && at > part->code.items && jump - at < SWITCH_INSTRUCTIONS;)
		if ((--at)->length > 2 && (*listing_bytes(part, at->address) & 0xf8) == 0x48)
			wanted += listing_bytes(part, at->address)[1] == (unsigned char)*wanted;
	VEC_FOR (instruction, part->code) {
		if (*wanted || !instruction->target || instruction->flow != FLOW_ONWARD)
			continue;

		struct cursor table = data_at(&body->map->sections, instruction->target);

		if (part_at(&body->code, instruction->target + (uint64_t)cursor_signed(&table, 4)))
			return true;
	}
	return false;
}

static bool is_in_got(const struct sections *sections, uint64_t address)
{
	const struct section *home = section_at(sections, address);

	return home && text_after(home->name, ".got");
}

static void find_exit(struct body *body, const struct instruction *instruction,
		      struct function_point *point)
{
	uint64_t callee = instruction->target;

	if (instruction->flow == FLOW_RETURN) {
		point->step.exit = EXIT_RETURN;
		return;
	}
	if (instruction->flow == FLOW_JUMP && callee >= body->start && callee <= body->entry) {
		point->step.exit = EXIT_LOOP;
		point->step.lands_on_entry = callee == body->entry;
		return;
	}
	if (instruction->flow == FLOW_JUMP
		    ? !leaves(body, instruction)
		    : code_map_frame_at(body->map, point->address) == SHAPE_BUILT)
		return;
	if (instruction->flow == FLOW_COMPUTED_JUMP && !is_in_got(&body->map->sections, callee)) {
		point->step.exit =
			!callee && is_x86_switch(body, instruction) ? EXIT_NONE : EXIT_COMPUTED;
		return;
	}
	if (instruction->flow == FLOW_COMPUTED_JUMP)
		callee = code_map_fixed_slot(body->map, callee);
	point->step.exit =
		is_own_code(&body->map->sections, callee) ? EXIT_TAIL_CALL : EXIT_UNKNOWN_CALLEE;
	point->callee = point->step.exit == EXIT_TAIL_CALL ? callee : instruction->target;
}

static void add_details(const struct body *body, const struct instruction *instruction,
			struct function_point *point)
{
	struct instruction_details details = details_of(body, instruction);

	point->is_stepped = details.is_stepped;
	point->is_probeable = details.is_probeable && (point->step.condition != CONDITION_UNKNOWN ||
						       point->step.exit == EXIT_LOOP);
	if (point->step.exit != EXIT_COMPUTED)
		return;
	point->step.destination = details.destination;
	for (size_t i = 0; i < body->code.part_count && i < FUNCTION_PARTS; i++) {
		struct code_part part = body->code.parts[i].part;

		point->step.part_distances[i] = (int64_t)(part.start - instruction->address);
		point->step.part_bytes[i] = (uint32_t)(part.end - part.start);
	}
}

static const char *add_exits(struct body *body, const struct listing *part, function_points *points,
			     struct function_point *entry)
{
	bool has_landing_pads =
		body->has_calls && unwind_table_find(&body->map->unwind_entries, part->part.start);
	bool may_hide_code = body->has_computed_jumps || has_landing_pads ||
			     (body->has_calls && body->points_at_itself);

	VEC_FOR (instruction, part->code) {
		if (instruction->flow < FLOW_RETURN || instruction->flow > FLOW_COMPUTED_JUMP)
			continue;

		struct function_point point = {instruction->address, 0,
					       .step.condition = instruction->condition};

		find_exit(body, instruction, &point);
		if (point.step.exit == EXIT_NONE ||
		    (!may_hide_code && !is_reached(body, point.address)))
			continue;
		if ((!unwind_table_find(&body->map->unwind_entries, point.address) ||
		     (body->points_at_itself && !body->has_computed_jumps)) &&
		    !is_reached(body, point.address))
			return "part of it cannot be proven to be code";
		add_details(body, instruction, &point);
		if (point.step.exit == EXIT_COMPUTED &&
		    (point.step.destination.kind == ARG_UNREADABLE ||
		     body->code.part_count > FUNCTION_PARTS))
			return "one of its jumps cannot be followed";
		*(point.address == body->entry ? entry : VEC_ADD(*points)) = point;
	}
	return NULL;
}

const char *check_unhashed(struct code_map *map, struct code_part part)
{
	const struct checked_code *checked = code_map_checked(map);

	return checked->may_be_anywhere || checked_code_overlaps(checked, part.start, part.end)
		       ? CHECKED_CODE_OBSTACLE
		       : NULL;
}

/* A thread that stood in a stub at the signal would go on to wait, and never be cancelled. */
static const char *check_cancellation(const struct code_map *map, uint64_t start)
{
	const struct symbol *symbol = symbol_table_find(map->symbols, start);

	return symbol && (strcmp(symbol->raw, "__syscall_cp_asm") == 0 ||
			  strcmp(symbol->raw, "__syscall_cancel_arch") == 0)
		       ? "libc cancels a thread by its place in this code"
		       : NULL;
}

const char *decode_function(struct code_map *map, uint64_t start, struct function_code *code,
			    function_points *points)
{
	struct body body CLEANUP_IN_PLACE(body_free) = {.map = map, .start = start};
	const char *obstacle = check_cancellation(map, start) ?: decode_body(&body);
	size_t count_before = points->count;

	FOR_EACH_PART (part, &body.code)
		obstacle = obstacle ?: check_unhashed(map, part->part) ?: check_references(&body, part);
	if (obstacle)
		return obstacle;
	body.entry = choose_entry(&body);

	struct function_point entry = {.address = body.entry};

	add_details(&body, instruction_at(&body.code, body.entry), &entry);
	FOR_EACH_PART (part, &body.code)
		obstacle = obstacle ?: add_exits(&body, part, points, &entry);
	entry.step.is_entry = true;
	*VEC_ADD(*points) = entry;
	if (obstacle)
		points->count = count_before;
	else if (code)
		*code = TAKE_LEAVING(body.code, (struct function_code){0});
	return obstacle;
}

const char *find_function_points(struct code_map *map, uint64_t start, function_points *points)
{
	return decode_function(map, start, NULL, points);
}

/* On arm64 an address is made by adrp and add. */
static uint64_t arm64_address_made_at(const struct listing *listing,
				      const struct instruction *instruction,
				      uint64_t pages[static 32])
{
	uint32_t word;

	memcpy(&word, listing_bytes(listing, instruction->address), sizeof(word));
	if ((word & 0x9f000000) == 0x90000000)
		pages[word & 31] = arm64_adr_target(word, instruction->address);
	return (word & 0xffc00000) == 0x91000000 ? pages[word >> 5 & 31] + (word >> 10 & 0xfff) : 0;
}

/* Code that is not moved may hold an address as a plain number. */
static uint64_t x86_address_made_at(const struct code_map *map, const struct listing *listing,
				    const struct instruction *instruction)
{
	if (instruction->target || map->file->header.e_type != ET_EXEC)
		return instruction->target;

	struct register_effect effect = register_effect_of(
		EM_X86_64, listing_bytes(listing, instruction->address), instruction);

	return effect.constant > 0 ? (uint64_t)effect.constant : 0;
}

const char *find_indirect_versions(struct code_map *map, uint64_t resolver, address_list *versions)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	static const char *const lookups[] = {"dlsym", "dlvsym", NULL};
	uint64_t pages[32] = {0};

	code_map_decode(map, function_starting_at(map, resolver), &listing);
	VEC_FOR (instruction, listing.code)
		if (instruction->flow == FLOW_CALL &&
		    !is_own_code(&map->sections, instruction->target) &&
		    elf_imports_any(map->file, lookups))
			return "at start-up it may pick a version of itself in another file; time that one by its own name";
	VEC_FOR (instruction, listing.code) {
		uint64_t start = map->file->header.e_machine == EM_X86_64
					 ? x86_address_made_at(map, &listing, instruction)
					 : arm64_address_made_at(&listing, instruction, pages);

		if (instruction->flow == FLOW_ONWARD && is_own_code(&map->sections, start) &&
		    function_starting_at(map, start).end > start &&
		    !TAKE_LEAVING(*int_map_place(&seen, start), 1))
			*VEC_ADD(*versions) = start;
	}
	return versions->count > 0
		       ? NULL
		       : "it only picks one of several versions of itself at start-up; time that one by its own name";
}
