#include "code/exits.h"

#include <string.h>

#include "code/instruction.h"

enum { MAX_FUNCTION_BYTES = 16 << 20 };

struct body {
	const struct code_map *map;
	/* The function's own range, and then perhaps its cold part. */
	struct code_part parts[FUNCTION_PARTS];
	size_t part_count;
	/* By address. */
	VEC(struct instruction) code;
	/* It has a way to reach code that no jump names: a jump table, or a landing pad. */
	bool has_computed_jumps;
	bool has_calls;
	/* It takes the address of something inside itself. */
	bool points_at_itself;
	uint64_t entry;
};

static void body_free(struct body *body)
{
	VEC_FREE(body->code);
}

bool is_cold_part(const char *symbol)
{
	const char *mark = strstr(symbol, ".cold");

	return mark && !mark[strlen(".cold") + strspn(mark + strlen(".cold"), ".0123456789")];
}

static bool holds(const struct body *body, uint64_t address)
{
	for (size_t i = 0; i < body->part_count; i++)
		if (address >= body->parts[i].start && address < body->parts[i].end)
			return true;
	return false;
}

static struct instruction *instruction_at(const struct body *body, uint64_t address)
{
	size_t at = VEC_LOWER_BOUND(instruction, body->code, instruction->address < address);

	return at < body->code.count && body->code.items[at].address == address
		       ? &body->code.items[at]
		       : NULL;
}

static const char *add_part(struct body *body, struct code_part part)
{
	const struct elf_file *file = body->map->file;
	uint64_t size = part.end - part.start;

	if (body->part_count == FUNCTION_PARTS)
		return "it has more than one cold part";
	if (size == 0 || size > MAX_FUNCTION_BYTES)
		return "its size is unknown, or over 16 MB";

	unsigned char *bytes CLEANUP(free) = allocate(size, 1);

	if (!elf_read_code(file, part.start, bytes, size))
		return "it lies outside the file's code";
	body->parts[body->part_count++] = part;
	for (uint64_t done = 0; done < size; done += VEC_LAST(body->code)->length)
		if (!decode_instruction(file->header.e_machine, bytes + done, size - done,
					part.start + done, VEC_ADD(body->code)))
			return "it holds bytes that are no instruction";
	return NULL;
}

/* A jump out with the frame still built is no tail call. */
static const char *add_cold_part(struct body *body, uint64_t from, uint64_t to)
{
	const struct symbol *symbol = symbol_table_find(&body->map->symbols, to);
	struct code_part part;

	if (symbol && symbol->has_size && is_cold_part(symbol->raw))
		return add_part(body, (struct code_part){symbol->start, symbol->end});
	if (code_map_frame_at(body->map, from) != SHAPE_BUILT || (symbol && symbol->start == to))
		return NULL;
	return code_map_part_at(body->map, to, &part)
		       ? add_part(body, part)
		       : "it jumps to code that has no symbol and no unwind table";
}

static int compare_instructions(const void *left, const void *right)
{
	return COMPARE(((const struct instruction *)left)->address,
		       ((const struct instruction *)right)->address);
}

/* LLVM points the jumps of cases that cannot happen just past the end. */
static bool leaves(const struct body *body, const struct instruction *jump)
{
	return !holds(body, jump->target) &&
	       (jump->target != body->parts->end ||
		code_map_frame_at(body->map, jump->address) != SHAPE_BUILT);
}

static const char *decode_body(struct body *body, const struct symbol *function)
{
	struct code_part part = {function->start,
				 function->has_size ? function->end : function->start};
	struct code_part listed;
	bool is_listed = code_map_part_at(body->map, function->start, &listed);

	if (!function->has_size && is_listed && listed.start == function->start)
		part = listed;

	const char *obstacle = add_part(body, part);

	for (size_t i = 0; !obstacle && i < body->code.count; i++)
		if (body->code.items[i].flow == FLOW_JUMP && leaves(body, &body->code.items[i]))
			obstacle = add_cold_part(body, body->code.items[i].address,
						 body->code.items[i].target);
	VEC_SORT(body->code, compare_instructions);
	return obstacle;
}

static const char *check_references(struct body *body)
{
	VEC_FOR (instruction, body->code) {
		body->has_computed_jumps |=
			instruction->flow == FLOW_COMPUTED_JUMP || instruction->flow == FLOW_SWITCH;
		body->has_calls |= instruction->flow == FLOW_CALL;
		if (!instruction->target || !holds(body, instruction->target))
			continue;

		struct instruction *target = instruction_at(body, instruction->target);

		if (instruction->touches_target)
			return "it has data among its code";
		if (instruction->flow == FLOW_JUMP && !target)
			return "it jumps into the middle of an instruction";
		if (instruction->flow == FLOW_CALL && instruction->target != body->parts->start)
			return "it calls into itself";
		body->points_at_itself |=
			instruction->flow != FLOW_JUMP && instruction->target != body->parts->start;
	}
	return NULL;
}

static void mark_reached(const struct body *body)
{
	VEC(uint64_t) waiting = {0};

	for (*VEC_ADD(waiting) = body->parts->start; waiting.count > 0;) {
		struct instruction *instruction =
			instruction_at(body, waiting.items[--waiting.count]);

		if (!instruction || instruction->is_reached)
			continue;
		instruction->is_reached = true;
		if (instruction->flow == FLOW_JUMP)
			*VEC_ADD(waiting) = instruction->target;
		if (instruction->flow <= FLOW_CALL || instruction->condition)
			*VEC_ADD(waiting) = instruction->address + instruction->length;
	}
	VEC_FREE(waiting);
}

/* Passes over what the kernel would refuse or have to step, as long as the arguments stay. */
static const char *choose_entry(struct body *body)
{
	const struct instruction *entry = instruction_at(body, body->parts->start);

	while (entry && (entry->is_marker || !entry->is_probeable) && entry->keeps_arguments &&
	       entry->flow == FLOW_ONWARD)
		entry = instruction_at(body, entry->address + entry->length);
	if (!entry || !entry->is_probeable)
		return "the kernel cannot probe its first instruction";
	body->entry = entry->address;
	return NULL;
}

static enum function_exit exit_of(const struct body *body, const struct instruction *instruction)
{
	if (instruction->flow == FLOW_RETURN)
		return EXIT_RETURN;
	if (instruction->flow == FLOW_JUMP && instruction->target >= body->parts->start &&
	    instruction->target <= body->entry)
		return EXIT_LOOP;
	if (instruction->flow == FLOW_JUMP)
		return leaves(body, instruction) ? EXIT_TAIL_CALL : EXIT_NONE;
	if (instruction->flow == FLOW_COMPUTED_JUMP &&
	    code_map_frame_at(body->map, instruction->address) != SHAPE_BUILT)
		return instruction->target ? EXIT_TAIL_CALL : EXIT_COMPUTED;
	return EXIT_NONE;
}

static struct function_point
point_of(const struct body *body, const struct instruction *instruction, enum function_exit exit)
{
	struct function_point point = {instruction->address,
				       {.exit = exit, .condition = instruction->condition}};

	if (exit != EXIT_COMPUTED)
		return point;
	point.step.destination = instruction->destination;
	for (size_t i = 0; i < body->part_count; i++) {
		point.step.part_distances[i] =
			(int64_t)(body->parts[i].start - instruction->address);
		point.step.part_bytes[i] = (uint32_t)(body->parts[i].end - body->parts[i].start);
	}
	return point;
}

static const char *add_points(const struct body *body, function_points *points)
{
	struct function_point entry = {.address = body->entry};

	VEC_FOR (instruction, body->code) {
		enum function_exit exit = exit_of(body, instruction);

		if (exit == EXIT_NONE ||
		    (!instruction->is_reached && !body->has_computed_jumps && !body->has_calls))
			continue;
		if (!instruction->is_reached &&
		    (code_map_frame_at(body->map, instruction->address) == SHAPE_UNKNOWN ||
		     (body->points_at_itself && !body->has_computed_jumps)))
			return "part of it cannot be proven to be code";
		if (!instruction->is_probeable ||
		    (exit == EXIT_TAIL_CALL && instruction->condition == CONDITION_UNKNOWN) ||
		    (exit == EXIT_COMPUTED && instruction->destination.kind == ARG_UNREADABLE))
			return "one of its exits cannot be probed";
		*(instruction->address == body->entry ? &entry : VEC_ADD(*points)) =
			point_of(body, instruction, exit);
	}
	entry.step.is_entry = true;
	*VEC_ADD(*points) = entry;
	return NULL;
}

const char *find_function_points(const struct code_map *map, const struct symbol *function,
				 function_points *points)
{
	struct body body CLEANUP_IN_PLACE(body_free) = {.map = map};
	const char *obstacle = decode_body(&body, function);

	if (obstacle || (obstacle = check_references(&body)) || (obstacle = choose_entry(&body)))
		return obstacle;
	mark_reached(&body);
	return add_points(&body, points);
}
