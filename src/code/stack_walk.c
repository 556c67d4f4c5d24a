#include "code/stack_walk.h"

/* A program's entry is the root even where it has no rule that says so. */
enum { ENTRY_BYTES = 64 };

/* arm64 may sign a return address in the bits above. */
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)

static size_t first_ending_after(const code_ranges *ranges, uint64_t address)
{
	return VEC_LOWER_BOUND(range, *ranges, range->end <= address);
}

void code_ranges_add(code_ranges *ranges, struct mapped_code range)
{
	size_t at = first_ending_after(ranges, range.start);

	if (at < ranges->count && ranges->items[at].start < range.start) {
		struct mapped_code head = ranges->items[at];

		head.end = range.start;
		*VEC_INSERT(*ranges, at++) = head;
	}
	while (at < ranges->count && ranges->items[at].end <= range.end)
		VEC_REMOVE(*ranges, at);
	if (at < ranges->count && ranges->items[at].start < range.end)
		ranges->items[at].start = range.end;
	*VEC_INSERT(*ranges, at) = range;
}

static const struct mapped_code *range_at(const code_ranges *ranges, uint64_t address)
{
	size_t at = first_ending_after(ranges, address);

	return at < ranges->count && ranges->items[at].start <= address ? &ranges->items[at] : NULL;
}

/* A linker's stub, or the function that ends a scope in C, has made no frame. */
static bool leave_leaf(const code_ranges *ranges, const struct stack_memory *stack,
		       struct unwind_state *state)
{
	uint64_t *registers = state->registers;
	uint64_t target = registers[FRAME_RETURN];
	bool is_on_stack = (int)FRAME_RETURN == (int)FRAME_PC;

	if ((is_on_stack && !stack_memory_read(stack, registers[FRAME_SP], &target)) ||
	    !range_at(ranges, target & ADDRESS_MASK))
		return false;
	registers[FRAME_PC] = target;
	registers[FRAME_SP] += is_on_stack ? sizeof(target) : 0;
	return true;
}

/* For code with no unwind table, such as Go's, musl's or a JIT's. */
static enum frame_step step_without_rule(const code_ranges *ranges,
					 const struct stack_memory *stack,
					 struct unwind_state *state)
{
	uint64_t *registers = state->registers;
	uint64_t frame = registers[FRAME_FP];
	bool is_leaf = !TAKE_LEAVING(state->is_at_return_address, true);

	if (is_leaf && leave_leaf(ranges, stack, state))
		return STEPPED_TO_CALLER;
	if (!(state->known >> FRAME_FP & 1))
		return STEP_HAS_FAILED;
	if (!frame && !is_leaf)
		return STEP_IS_AT_ROOT;
	if (frame < registers[FRAME_SP] || !stack_memory_read(stack, frame, &registers[FRAME_FP]) ||
	    !stack_memory_read(stack, frame + sizeof(frame), &registers[FRAME_PC]))
		return STEP_HAS_FAILED;
	registers[FRAME_SP] = frame + 2 * sizeof(frame);
	return STEPPED_TO_CALLER;
}

bool walk_stack(const code_ranges *ranges, struct unwind_state state,
		const struct stack_memory *stack, packed_frames *frames)
{
	const struct mapped_code *range = NULL;

	for (size_t depth = 0; depth < MAX_WALKED_FRAMES; depth++) {
		uint64_t counter = state.registers[FRAME_PC] & ADDRESS_MASK;
		uint64_t pointer = state.registers[FRAME_SP];

		if (!counter)
			return depth > 0;
		/* A return address may lie in the next line, or the next function. */
		counter -= state.is_at_return_address;
		if (!range || counter < range->start || counter >= range->end)
			range = range_at(ranges, counter);
		if (!range)
			return false;

		uint64_t address = frame_address(counter - range->bias);
		enum frame_step step =
			range->rules ? frame_rules_step(range->rules, address, stack, &state)
				     : STEP_HAS_NO_RULE;

		*VEC_PUSH(*frames) = range->file
					     ? (uint64_t)range->file << FRAME_FILE_SHIFT | address
					     : FRAME_OF_NO_FILE;
		if (step == STEP_HAS_NO_RULE && range->rules &&
		    range->rules->file->header.e_entry &&
		    address - range->rules->file->header.e_entry < ENTRY_BYTES)
			return true;
		if (step == STEP_HAS_NO_RULE)
			step = step_without_rule(ranges, stack, &state);
		if (step != STEPPED_TO_CALLER)
			return step == STEP_IS_AT_ROOT;
		if (depth > 0 && state.registers[FRAME_SP] == pointer)
			return false;
	}
	return false;
}
