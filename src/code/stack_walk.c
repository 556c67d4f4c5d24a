#include "code/stack_walk.h"

#include "core/machine.h"
#include "core/stub_state.h"

/* arm64 may sign a return address in the bits above. */
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)

static size_t first_ending_after(const code_ranges *ranges, uint64_t address)
{
	return VEC_LOWER_BOUND(range, *ranges, range->end <= address);
}

struct mapped_code code_of_jit(uint64_t start, uint64_t end)
{
	return (struct mapped_code){start, end, start - frame_address(start),
				    FIRST_JIT_FILE + frame_file(start) % JIT_FILES, .rules = NULL};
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

const struct mapped_code *code_range_at(const code_ranges *ranges, uint64_t address)
{
	size_t at = first_ending_after(ranges, address);

	return at < ranges->count && ranges->items[at].start <= address ? &ranges->items[at] : NULL;
}

/* One frame of a walk. With no rule, its caller has to be guessed and then checked. */
struct walked_frame {
	const code_ranges *ranges;
	const struct stack_memory *stack;
	const struct mapped_code *range;
	/* As its file is linked, and inside the call if it is at a return address. */
	uint64_t address;
	struct unwind_state *state;
};

static const struct frame_layout of_frame_pointer = {
	.return_slot = {BASE_FP, false, sizeof(uint64_t)}, .callers_fp = {BASE_FP, true, 0}};
static const struct frame_layout of_leaf = {.return_slot.base = BASE_SP,
					    .callers_fp.base = BASE_FP};

static bool evaluate(const struct walked_frame *frame, struct stack_value value, uint64_t *result)
{
	unsigned base = value.base == BASE_SP ? FRAME_SP : FRAME_FP;

	*result = frame->state->registers[base] + (uint64_t)value.offset;
	return value.base && (frame->state->known >> base & 1) &&
	       (!value.is_loaded || stack_memory_read(frame->stack, *result, result));
}

/* Returns the code that the caller is in, or NULL. */
static const struct mapped_code *find_caller(const struct walked_frame *frame,
					     const struct frame_layout *layout,
					     struct unwind_state *caller)
{
	const uint64_t *own = frame->state->registers;
	uint64_t *registers = caller->registers;
	uint64_t slot;

	*caller = (struct unwind_state){.known = UINT64_C(1) << FRAME_SP | UINT64_C(1) << FRAME_PC,
					.is_at_return_address = true};
	if (layout == &of_leaf && (int)FRAME_RETURN != (int)FRAME_PC) {
		registers[FRAME_PC] = own[FRAME_RETURN];
		registers[FRAME_SP] = own[FRAME_SP];
	} else if (evaluate(frame, layout->return_slot, &slot) && slot >= own[FRAME_SP] &&
		   stack_memory_read(frame->stack, slot, &registers[FRAME_PC])) {
		registers[FRAME_SP] = slot + sizeof(slot);
	} else {
		return NULL;
	}
	if (evaluate(frame, layout->callers_fp, &registers[FRAME_FP]))
		caller->known |= UINT64_C(1) << FRAME_FP;
	registers[FRAME_PC] &= ADDRESS_MASK;
	return code_range_at(frame->ranges, registers[FRAME_PC] - 1);
}

static bool keeps_frame_pointers(const struct walked_frame *frame)
{
	return frame->range->rules && frame->range->rules->keeps_frame_pointers;
}

/* It takes a call that can lead here. A JIT's code is in no file, so its calls cannot be checked.
 */
static bool step_by(const struct walked_frame *frame, const struct frame_layout *layout)
{
	struct unwind_state caller;
	const struct mapped_code *range = find_caller(frame, layout, &caller);

	if (!range || (!range->rules && layout == &of_leaf))
		return false;
	if (range->rules && !(layout == &of_frame_pointer && keeps_frame_pointers(frame)) &&
	    !frame_rules_can_return(range->rules, caller.registers[FRAME_PC] - range->bias,
				    range->rules == frame->range->rules ? frame->address : 0))
		return false;
	*frame->state = caller;
	return true;
}

/* Then the top of the stack is more likely a stale word than a return address. */
static bool is_in_chain_of_frames(const struct walked_frame *frame)
{
	struct unwind_state caller;
	const struct mapped_code *range = find_caller(frame, &of_frame_pointer, &caller);

	return range &&
	       (!range->rules ||
		!frame_rules_cover(range->rules, caller.registers[FRAME_PC] - 1 - range->bias));
}

/*
 * Code that has not set the frame pointer still has its caller's, which would pass over that
 * caller. It shows by a return address in a function whose own frame, by its prologue, ends just
 * there.
 */
static bool step_to_owner_of_frame(const struct walked_frame *frame)
{
	enum { MOST_SEARCHED_BYTES = 512 };
	const uint64_t *own = frame->state->registers;
	struct frame_layout layout = of_leaf;
	int64_t *offset = &layout.return_slot.offset;

	if (!(frame->state->known >> FRAME_FP & 1) || (int)FRAME_RETURN != (int)FRAME_PC)
		return false;
	for (; *offset < MOST_SEARCHED_BYTES && own[FRAME_SP] + (uint64_t)*offset < own[FRAME_FP];
	     *offset += sizeof(uint64_t)) {
		struct unwind_state owner;
		const struct mapped_code *range = find_caller(frame, &layout, &owner);

		owner.known &= ~(UINT64_C(1) << FRAME_FP);
		if (range && range->rules &&
		    frame_rules_step(range->rules, owner.registers[FRAME_PC] - 1 - range->bias,
				     frame->stack, &owner) == STEPPED_TO_CALLER &&
		    owner.registers[FRAME_SP] == own[FRAME_FP] + 2 * sizeof(uint64_t) &&
		    step_by(frame, &layout))
			return true;
	}
	return false;
}

/* For code with no unwind table, such as Go's, a stripped musl's or a JIT's. */
static enum frame_step step_without_rule(const struct walked_frame *frame)
{
	struct frame_rules *rules = frame->range->rules;
	const struct unwind_state *state = frame->state;
	bool is_leaf = !state->is_at_return_address;
	uint64_t counter = frame->address + !is_leaf;
	struct frame_layout ahead = {0};
	struct frame_layout behind = {0};

	if (rules && rules->file->header.e_machine == EM_X86_64 &&
	    (is_leaf || !keeps_frame_pointers(frame))) {
		ahead = frame_rules_layout(rules, counter, !is_leaf, false);
		if (!ahead.is_doubtful && step_by(frame, &ahead))
			return STEPPED_TO_CALLER;
		behind = frame_rules_layout(rules, counter, !is_leaf, true);
		if (step_by(frame, &behind) || step_by(frame, &ahead))
			return STEPPED_TO_CALLER;
	}

	bool is_in_chain = is_in_chain_of_frames(frame);

	if ((is_leaf && !ahead.return_slot.base && (rules || !is_in_chain) &&
	     step_by(frame, &of_leaf)) ||
	    (!is_in_chain && step_to_owner_of_frame(frame)) || step_by(frame, &of_frame_pointer))
		return STEPPED_TO_CALLER;
	/* Zero ends a chain of frame pointers, but other code may keep a number there. */
	return !is_leaf && !ahead.return_slot.base && !behind.return_slot.base &&
			       (state->known >> FRAME_FP & 1) && !state->registers[FRAME_FP]
		       ? STEP_IS_AT_ROOT
		       : STEP_HAS_FAILED;
}

/* One stands for a stub and for all of the runtime that it has called. */
static void add_own_frame(packed_frames *frames)
{
	if (frames->count == 0 || *VEC_LAST(*frames) != FRAME_IN_AGENT)
		*VEC_PUSH(*frames) = FRAME_IN_AGENT;
}

/* Puts the thread at the program's own instruction. Returns whether it was in a hook. */
static bool leave_stub(const struct stub_map *stubs, uint32_t offset,
		       const struct stack_memory *stack, struct unwind_state *state)
{
	struct stub_state stub =
		stub_state_at(stubs->rows.items, stubs->rows.count, stubs->code_start, offset);
	uint64_t *registers = state->registers;

	if (IS_ARM64 && stub.is_in_hook)
		stack_memory_read(stack, registers[FRAME_SP] + sizeof(uint64_t),
				  &registers[FRAME_RETURN]);
	if (stub.is_in_hook)
		registers[FRAME_SP] += IS_ARM64 ? ARM64_HOOK_FRAME_BYTES : X86_HOOK_FRAME_BYTES;
	else if (stub.is_in_call)
		registers[FRAME_SP] += sizeof(uint64_t);
	registers[FRAME_PC] = stub.address;
	state->is_at_return_address = false;
	return stub.is_in_hook;
}

/* The rules of the code that a stub calls read its hook, which no copy of a stack has. */
static enum frame_step step_to_stub(const struct walked_frame *frame)
{
	enum { ARM64_TRAMPOLINE_RETURN_AT = 264 };
	const struct frame_layout layout = {
		.return_slot = {BASE_SP, false, IS_ARM64 ? ARM64_TRAMPOLINE_RETURN_AT : 0},
		.callers_fp.base = BASE_FP};
	struct unwind_state caller;
	const struct mapped_code *range = find_caller(frame, &layout, &caller);

	if (!range || !range->stubs)
		return STEP_HAS_FAILED;
	/* A stub keeps the program's registers. */
	frame->state->registers[FRAME_PC] = caller.registers[FRAME_PC];
	frame->state->registers[FRAME_SP] = caller.registers[FRAME_SP];
	frame->state->is_at_return_address = true;
	return STEPPED_TO_CALLER;
}

/* A thread that we have borrowed or interrupted runs in the padding behind a file's code. */
static bool is_in_cave(const struct walked_frame *frame)
{
	return frame->range->rules && !frame->state->is_at_return_address &&
	       !elf_file_offset(frame->range->rules->file, frame->address, PF_X, &(uint64_t){0});
}

/* Puts the thread at the system call that it finishes there. False if it does anything else. */
static bool leave_trampoline(const struct walked_frame *frame)
{
	enum { MOST_FRAME_BYTES = 2048 };
	uint64_t *registers = frame->state->registers;
	uint64_t slot = registers[FRAME_SP] + TRAMPOLINE_RETURN_AT;
	uint64_t counter;
	uint64_t pointer;

	if (!stack_memory_read(frame->stack, slot, &counter) ||
	    !stack_memory_read(frame->stack, slot + sizeof(counter), &pointer) ||
	    pointer - slot > MOST_FRAME_BYTES || !code_range_at(frame->ranges, counter))
		return false;
	registers[FRAME_PC] = counter;
	registers[FRAME_SP] = pointer;
	return true;
}

/* Adds the frame, unless it only stands for one of the program's, and steps on. */
static enum frame_step take_frame(const struct walked_frame *frame, packed_frames *frames)
{
	const struct mapped_code *range = frame->range;
	struct unwind_state *state = frame->state;
	bool is_caller = state->is_at_return_address;

	if (range->stubs) {
		if (leave_stub(range->stubs, (uint32_t)frame->address, frame->stack, state))
			add_own_frame(frames);
		return STEPPED_TO_CALLER;
	}

	enum frame_step step =
		range->rules ? frame_rules_step(range->rules, frame->address, frame->stack, state)
			     : STEP_HAS_NO_RULE;

	if (range->is_runtime) {
		add_own_frame(frames);
		return step == STEPPED_TO_CALLER ? step : step_to_stub(frame);
	}
	if (step == STEP_HAS_NO_RULE && is_in_cave(frame)) {
		if (leave_trampoline(frame))
			return STEPPED_TO_CALLER;
		add_own_frame(frames);
		return STEP_HAS_FAILED;
	}

	/* A signal's handler returns to the first instruction of a function. */
	bool ends_signal = is_caller && step == STEPPED_TO_CALLER && !state->is_at_return_address;
	uint64_t address = frame_address(frame->address + ends_signal);

	*VEC_PUSH(*frames) = range->file ? pack_frame(range->file, address) : FRAME_OF_NO_FILE;
	return step == STEP_HAS_NO_RULE ? step_without_rule(frame) : step;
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
		bool is_caller = state.is_at_return_address;

		counter -= is_caller;
		if (!range || counter < range->start || counter >= range->end)
			range = code_range_at(ranges, counter);
		if (!range)
			return false;

		struct walked_frame frame = {ranges, stack, range,
					     frame_address(counter - range->bias), &state};
		enum frame_step step = take_frame(&frame, frames);

		if (step != STEPPED_TO_CALLER)
			return step == STEP_IS_AT_ROOT;
		if (is_caller && state.registers[FRAME_SP] == pointer)
			return false;
	}
	return false;
}
