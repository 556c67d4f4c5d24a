/*
 * A caller's address lies inside its call, and a sample's own at the start of an instruction, so in
 * a recursion one stack may have two addresses of one instruction. Hence the code is decoded first,
 * and the stacks are then read a second time.
 */
#include "trace/instruction_times.h"

#include <inttypes.h>

#include "code/code_names.h"
#include "core/portable.h"

/* A place of the frame table, and the instruction that has it. */
struct located_place {
	uint64_t code_number;
	uint32_t place;
	const struct code_frame *frame;
	size_t instruction;
};

struct place_target {
	struct code_time *time;
	const struct code_frame *frame;
};

struct builder {
	struct instruction_times *times;
	const struct line_times *lines;
	struct sampled_objects *objects;
	/* By an object and a start: an index of the codes, plus one. */
	struct int_map code_numbers;
	/* By place. */
	struct place_target *targets;
};

static void builder_free(struct builder *builder)
{
	int_map_free(&builder->code_numbers);
	free(builder->targets);
}

static struct decoded_code *decode(struct sampled_object *object, struct code_part part)
{
	struct decoded_code *code = NEW(struct decoded_code);
	const struct listing *listing = &code->listing;

	code->object = object;
	/* It keeps what comes before bytes that are no instruction. */
	code_map_decode(&object->map, part, &code->listing);
	code->facts = allocate(listing->code.count + 1, sizeof(*code->facts));
	VEC_FOR (at, listing->code) {
		const struct instruction *target =
			at->flow == FLOW_JUMP ? listing_find(listing, at->target) : NULL;

		code_frames_at(object->binary, at->address, WHOLE_PATHS, "",
			       &code->facts[at - listing->code.items].frames);
		if (target)
			code->facts[target - listing->code.items].is_branch_target = true;
	}
	return code;
}

static uint64_t number_of_code(struct builder *builder, struct sampled_object *object,
			       uint64_t address)
{
	struct code_part part = sampled_object_code_at(object, address);
	uint64_t *number = int_map_place(&builder->code_numbers,
					 hash_mix(hash_mix(0, (uintptr_t)object), part.start));

	if (!*number) {
		*VEC_ADD(builder->times->codes) = decode(object, part);
		*number = builder->times->codes.count;
	}
	return *number - 1;
}

/* Keeps the first. Takes the text. */
static void note_obstacle(struct function_instructions *function, char *obstacle)
{
	if (function->obstacle)
		free(obstacle);
	else
		function->obstacle = obstacle;
}

static bool is_decodable(const struct elf_file *file)
{
	return file->header.e_ident[EI_CLASS] == ELFCLASS64 &&
	       (file->header.e_machine == EM_X86_64 || file->header.e_machine == EM_AARCH64);
}

typedef VEC(struct located_place) located_places;

static void locate(struct builder *builder, struct function_instructions *function, uint32_t place,
		   located_places *places)
{
	const struct code_frame *frame = frame_of_place(builder->lines->table, place);
	struct sampled_object *object = sampled_object_of(builder->objects, frame);

	if (!object->binary || !is_decodable(object->binary->code.file)) {
		note_obstacle(function,
			      format_string("%s %s", object->path,
					    object->obstacle ?: "is for another machine"));
		return;
	}

	uint64_t number = number_of_code(builder, object, frame->address);
	const struct listing *listing = &builder->times->codes.items[number]->listing;
	const struct instruction *at =
		listing->code.count ? listing_around(listing, frame->address) : NULL;

	if (at && frame->address - at->address < at->length)
		*VEC_ADD(*places) = (struct located_place){number, place, frame,
							   (size_t)(at - listing->code.items)};
	else
		note_obstacle(function,
			      format_string("%s has code at %#" PRIx64 " that cannot be decoded",
					    object->path, frame->address));
}

/* Data among the code can put the decoding out of step. A sample then lies inside an instruction.
 */
static bool is_in_step(const struct decoded_code *code, const struct located_place *place)
{
	const struct instruction *at = &code->listing.code.items[place->instruction];

	return place->frame->address == at->address ||
	       place->frame->address == at->address + at->length - 1;
}

/* The file's own name for the place's function, or NULL if its debug information has gone. */
static const char *name_in_file(const struct decoded_code *code, const struct located_place *place)
{
	const source_frames *frames = &code->facts[place->instruction].frames;
	size_t depth = place->place - place->frame->first_place;

	return depth == 0 || frames->count == place->frame->place_count
		       ? frames->items[frames->count - 1 - depth].name
		       : NULL;
}

/* `chosen` has a place for each instruction of the code. */
static void choose_instructions(const struct decoded_code *code, const char *name,
				struct timed_instruction *chosen)
{
	for (size_t i = 0; name && i < code->listing.code.count; i++) {
		const source_frames *frames = &code->facts[i].frames;

		for (size_t j = 0; j < frames->count && !chosen[i].decoded; j++)
			if (strcmp(frames->items[j].name, name) == 0)
				chosen[i] = (struct timed_instruction){
					&code->listing.code.items[i],
					.file = frames->items[j].line ? frames->items[j].file
								      : NULL,
					.line = frames->items[j].line,
					.inlined = j ? frames->items[j - 1].name : NULL};
	}
}

static void choose_for_place(const struct frame_table *table, const struct decoded_code *code,
			     const struct located_place *place, struct timed_instruction *chosen)
{
	struct timed_instruction *own = &chosen[place->instruction];
	struct source_place recorded = table->places.items[place->place];

	if (!own->decoded)
		choose_instructions(code, name_in_file(code, place), chosen);
	own->decoded = &code->listing.code.items[place->instruction];
	if (!own->file && recorded.file && recorded.line) {
		own->file = name_text(&table->texts, recorded.file);
		own->line = recorded.line;
	}
}

/* The places up to `end` lie in one piece of code. */
static void add_block(struct builder *builder, struct function_instructions *function,
		      const struct located_place *first, const struct located_place *end)
{
	const struct frame_table *table = builder->lines->table;
	const struct decoded_code *code = builder->times->codes.items[first->code_number];
	size_t count = code->listing.code.count;
	struct timed_instruction *chosen CLEANUP(free) = allocate(count, sizeof(*chosen));
	size_t *indexes CLEANUP(free) = allocate(count, sizeof(*indexes));
	const struct source_place *outermost = &table->places.items[first->frame->first_place];
	struct instruction_block block = {.code = code};

	for (const struct located_place *place = first; place < end; place++) {
		if (!is_in_step(code, place)) {
			note_obstacle(function,
				      format_string("%s was sampled at %#" PRIx64
						    ", where no instruction seems to begin",
						    code->object->path, place->frame->address));
			return;
		}
		choose_for_place(table, code, place, chosen);
	}
	for (size_t i = 0; i < count; i++) {
		indexes[i] = block.instructions.count;
		chosen[i].is_branch_target = code->facts[i].is_branch_target;
		if (chosen[i].decoded)
			*VEC_PUSH(block.instructions) = chosen[i];
	}
	for (const struct located_place *place = first; place < end; place++)
		builder->targets[place->place] = (struct place_target){
			&block.instructions.items[indexes[place->instruction]].time, place->frame};
	if (outermost->name != table->places.items[first->place].name)
		block.host = name_text(&builder->lines->trace->names, outermost->name);
	*VEC_ADD(function->blocks) = block;
}

static void add_function(struct builder *builder, const struct timed_function *timed)
{
	struct function_instructions *function = VEC_ADD(builder->times->functions);
	located_places places CLEANUP_VEC = {0};

	VEC_FOR (place, timed->places)
		locate(builder, function, *place, &places);
	VEC_SORT_BY(places, code_number);
	for (size_t first = 0, end = 0; first < places.count; first = end) {
		while (end < places.count &&
		       places.items[end].code_number == places.items[first].code_number)
			end++;
		add_block(builder, function, places.items + first, places.items + end);
	}
}

static void add_stack(void *context, const struct timed_stack *stack)
{
	const struct builder *builder = context;

	/* From the inside, so that only the innermost of a recursion's places has its own time. */
	for (size_t i = stack->count; i-- > 0;) {
		const struct place_target *target = &builder->targets[stack->places[i]];
		uint32_t innermost = stack->places[stack->count - 1];

		if (target->time && target->time->last_stack != stack->number)
			code_time_add(target->time, stack,
				      innermost - target->frame->first_place <
					      target->frame->place_count);
	}
}

static int compare_blocks(const void *left, const void *right)
{
	return COMPARE(((const struct instruction_block *)right)->weight_ns,
		       ((const struct instruction_block *)left)->weight_ns);
}

int instruction_times_of(struct instruction_times *times, const struct line_times *lines,
			 struct sampled_objects *objects, struct error *err)
{
	struct builder builder CLEANUP_IN_PLACE(builder_free) = {
		times, lines, objects,
		.targets = allocate(lines->table->places.count + 1, sizeof(struct place_target))};

	VEC_FOR (function, lines->functions)
		add_function(&builder, function);
	if (trace_each_stack(lines->trace, add_stack, &builder, err) != 0)
		return -1;
	VEC_FOR (function, times->functions) {
		VEC_FOR (block, function->blocks)
			VEC_FOR (instruction, block->instructions)
				block->weight_ns += instruction->time.total_ns;
		VEC_SORT(function->blocks, compare_blocks);
	}
	return 0;
}

void instruction_times_free(struct instruction_times *times)
{
	VEC_FOR (function, times->functions) {
		VEC_FOR (block, function->blocks)
			VEC_FREE(block->instructions);
		VEC_FREE(function->blocks);
		free(function->obstacle);
	}
	VEC_FREE(times->functions);
	VEC_FOR (code, times->codes) {
		for (size_t i = 0; i < (*code)->listing.code.count; i++)
			source_frames_free(&(*code)->facts[i].frames);
		free((*code)->facts);
		listing_free(&(*code)->listing);
		free(*code);
	}
	VEC_FREE(times->codes);
}
