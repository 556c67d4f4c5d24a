#include "code/frame_rules.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "code/instruction.h"

/* DWARF's operations, and these in the numbers that it leaves free. */
enum {
	/* Each takes the top value: the CFA, where a register is saved, or its value. */
	OP_SET_CFA = DW_OP_lo_user,
	OP_LOAD_REGISTER,
	OP_SET_REGISTER,
	/* These end a program. */
	OP_RETURN,
	OP_RETURN_FROM_SIGNAL,
	OP_ROOT,
	OP_NO_RULE,
	OP_FAIL,
};

enum { MAX_EXPRESSION_STEPS = 16, LONGEST_PROLOGUE_BYTES = 256, LONGEST_ENTRY_BYTES = 64 };

struct rule_step {
	uint8_t op;
	uint8_t reg;
	int32_t number;
};

bool stack_memory_read(const struct stack_memory *stack, uint64_t address, uint64_t *word)
{
	uint64_t offset = address - stack->address;

	if (offset >= stack->size || offset + sizeof(*word) > stack->size)
		return false;
	memcpy(word, stack->bytes + offset, sizeof(*word));
	return true;
}

static struct rule_step step_of(const Dwarf_Op *op)
{
	bool is_short_register = op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31;
	uint64_t reg = is_short_register ? (uint64_t)op->atom - DW_OP_breg0 : op->number;

	if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
		return (struct rule_step){DW_OP_consts, 0, op->atom - DW_OP_lit0};
	if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts)
		return (struct rule_step){DW_OP_consts, 0, (int32_t)op->number};
	if (!is_short_register && op->atom != DW_OP_bregx && op->atom != DW_OP_regx)
		return (struct rule_step){MIN(op->atom, DW_OP_lo_user - 1), 0, (int32_t)op->number};
	if (reg >= FRAME_REGISTERS)
		return (struct rule_step){.op = OP_FAIL};
	return (struct rule_step){DW_OP_bregx, (uint8_t)reg,
				  (int32_t)(is_short_register ? op->number : op->number2)};
}

static void add_expression(struct frame_rules *rules, const Dwarf_Op *ops, size_t count,
			   struct rule_step last)
{
	if (count > MAX_EXPRESSION_STEPS) {
		VEC_ADD(rules->steps)->op = OP_FAIL;
		return;
	}
	for (const Dwarf_Op *op = ops; op < ops + count; op++) {
		if (last.op == OP_LOAD_REGISTER &&
		    (op->atom == DW_OP_stack_value || op->atom == DW_OP_regx))
			last.op = OP_SET_REGISTER;
		if (op->atom != DW_OP_stack_value)
			*VEC_ADD(rules->steps) = step_of(op);
	}
	*VEC_ADD(rules->steps) = last;
}

static const struct debug_frame *debug_frame_of(struct frame_rules *rules)
{
	if (TAKE_LEAVING(rules->has_debug_frame, true))
		return &rules->debug_frame;
	rules->keeps_frame_pointers = elf_has_go_code(rules->file);
	if (!rules->keeps_frame_pointers)
		debug_frame_read(&rules->debug_frame, rules->file, rules->path, rules->root_fd);
	return &rules->debug_frame;
}

/* Whether the address lies in these bytes of x86-64 code, or just before them. */
static bool is_in_code(const struct elf_file *file, uint64_t address, const char *code, size_t size)
{
	unsigned char around[64];
	uint64_t offset;

	if (file->header.e_machine != EM_X86_64 || !elf_file_offset(file, address, PF_X, &offset) ||
	    offset < size)
		return false;

	ssize_t count = pread(file->fd, around, 2 * size, (off_t)(offset + 1 - size));

	return count > 0 && memmem(around, (size_t)count, code, size);
}

/* musl's assembly has no rules, or wrong ones, for the start of a thread and the end of a signal.
 */
static bool is_thread_start(const struct elf_file *file, uint64_t address)
{
	/* xor %ebp,%ebp; pop %rdi; call *%r9 */
	static const char code[] = "\x31\xed\x5f\x41\xff\xd1";

	return is_in_code(file, address, code, sizeof(code) - 1);
}

static bool is_signal_return(const struct elf_file *file, uint64_t address)
{
	/* mov $SYS_rt_sigreturn,%rax; syscall */
	static const char code[] = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05";

	return is_in_code(file, address, code, sizeof(code) - 1);
}

/* The stack pointer is at the kernel's ucontext_t. */
static void add_signal_return(struct frame_rules *rules)
{
	enum { FIRST_REGISTER_AT = 40 };
	static const uint8_t in_context_order[] = {8, 9, 10, 11, 12, 13, 14, 15, 5,
						   4, 6, 3,  1,	 0,  2,	 7,  16};

	for (int i = 0; i < (int)COUNT_OF(in_context_order); i++) {
		*VEC_ADD(rules->steps) =
			(struct rule_step){DW_OP_bregx, FRAME_SP, FIRST_REGISTER_AT + 8 * i};
		*VEC_ADD(rules->steps) =
			(struct rule_step){OP_LOAD_REGISTER, in_context_order[i], 0};
	}
	*VEC_ADD(rules->steps) = (struct rule_step){OP_RETURN_FROM_SIGNAL, FRAME_PC, 0};
}

/* A program's entry is the root even where it has no rule that says so. It ends at its first call.
 */
static bool is_program_start(const struct elf_file *file, uint64_t address)
{
	unsigned char code[LONGEST_ENTRY_BYTES + LONGEST_INSTRUCTION_BYTES];
	uint64_t entry = file->header.e_entry;
	uint64_t offset;

	if (!entry || address - entry >= LONGEST_ENTRY_BYTES ||
	    !elf_file_offset(file, entry, PF_X, &offset) ||
	    pread(file->fd, code, sizeof(code), (off_t)offset) != sizeof(code))
		return false;
	for (uint64_t at = 0;;) {
		struct instruction next =
			follow_instruction(file->header.e_machine, code + at, sizeof(code) - at,
					   entry + at, &(struct stack_registers){0});

		if ((at += next.length) > address - entry)
			return true;
		if (!next.length || next.flow == FLOW_CALL || !falls_through(&next))
			return false;
	}
}

/* Returns the last step. A register with no rule keeps its value. */
static uint8_t compile(struct frame_rules *rules, uint64_t address)
{
	Dwarf_Frame *frame CLEANUP(free) = NULL;
	Dwarf_Op room[3];
	Dwarf_Op *ops;
	size_t count;
	bool is_signal;

	if (!TAKE_LEAVING(rules->has_table, true))
		rules->table = dwarf_getcfi_elf(rules->file->elf);
	if (dwarf_cfi_addrframe(rules->table, address, &frame) != 0) {
		if (is_program_start(rules->file, address) || is_thread_start(rules->file, address))
			return OP_ROOT;
		if (is_signal_return(rules->file, address)) {
			add_signal_return(rules);
			return OP_FAIL;
		}
		if (!unwind_table_find(&debug_frame_of(rules)->functions, address) ||
		    dwarf_cfi_addrframe(rules->debug_frame.table, address, &frame) != 0)
			return OP_NO_RULE;
	}

	int column = dwarf_frame_info(frame, NULL, NULL, &is_signal);

	if (dwarf_frame_register(frame, column, room, &ops, &count) != 0)
		return OP_FAIL;
	if (count == 0 && ops)
		return OP_ROOT;
	if (column < 0 || column >= FRAME_REGISTERS || dwarf_frame_cfa(frame, &ops, &count) != 0)
		return OP_FAIL;
	add_expression(rules, ops, count, (struct rule_step){.op = OP_SET_CFA});
	for (int reg = 0; reg < FRAME_REGISTERS; reg++)
		if (dwarf_frame_register(frame, reg, room, &ops, &count) == 0 && count > 0)
			add_expression(rules, ops, count,
				       (struct rule_step){OP_LOAD_REGISTER, (uint8_t)reg, 0});
	*VEC_ADD(rules->steps) = (struct rule_step){is_signal ? OP_RETURN_FROM_SIGNAL : OP_RETURN,
						    (uint8_t)column, 0};
	return OP_FAIL;
}

static const struct rule_step *program_at(struct frame_rules *rules, uint64_t address)
{
	uint64_t first = int_map_get(&rules->programs, address);

	if (!first) {
		first = *int_map_place(&rules->programs, address) = rules->steps.count + 1;

		uint8_t last = compile(rules, address);

		VEC_ADD(rules->steps)->op = last;
	}
	return &rules->steps.items[first - 1];
}

bool frame_rules_cover(struct frame_rules *rules, uint64_t address)
{
	return program_at(rules, address)->op != OP_NO_RULE;
}

struct frame_layout frame_rules_layout(struct frame_rules *rules, uint64_t counter,
				       bool is_return_address, bool looks_behind)
{
	uint64_t *index = int_map_place(&rules->layout_indexes,
					4 * counter + (looks_behind ? 2 : is_return_address));

	if (!*index) {
		*VEC_ADD(rules->layouts) =
			looks_behind ? frame_layout_behind(rules->file, counter)
				     : frame_layout_ahead(rules->file, counter, is_return_address);
		*index = rules->layouts.count;
	}
	return rules->layouts.items[*index - 1];
}

bool frame_rules_can_return(struct frame_rules *rules, uint64_t return_address, uint64_t callee)
{
	uint64_t *index = int_map_place(&rules->reach_indexes, return_address);

	if (!*index) {
		struct call_reach *reach = VEC_ADD(rules->reaches);

		*reach = call_reach_before(rules->file, return_address);
		/* Without a table it may be no compiler's switch, but an interpreter's dispatch. */
		reach->is_unbounded |=
			reach->has_switch && !frame_rules_cover(rules, reach->callee);
		reach->is_unbounded |= is_signal_return(rules->file, return_address);
		*index = rules->reaches.count;
	}

	const struct call_reach *reach = &rules->reaches.items[*index - 1];

	if (reach->is_unbounded)
		return true;
	VEC_FOR (part, reach->parts)
		if (callee >= part->start && callee < part->end)
			return true;
	return false;
}

uint64_t frame_rules_function_at(struct frame_rules *rules, uint64_t address)
{
	if (!rules->functions.items) {
		struct sections sections CLEANUP_IN_PLACE(sections_free);

		sections_read(&sections, rules->file);
		unwind_table_read(&rules->functions, &sections);
		(void)VEC_RESERVE(rules->functions, 1);
	}

	const struct unwind_entry *entry =
		unwind_table_find(&rules->functions, address)
			?: unwind_table_find(&debug_frame_of(rules)->functions, address);

	return entry ? entry->part.start : 0;
}

/* Of a blocked thread /proc tells only the stack pointer. The prologue says how far apart they are.
 */
static bool infer_frame_pointer(struct frame_rules *rules, uint64_t address,
				struct unwind_state *state)
{
	uint64_t start = frame_rules_function_at(rules, address);
	unsigned char code[LONGEST_PROLOGUE_BYTES];
	size_t size = MIN(address - start, sizeof(code));
	uint64_t distance;

	if (rules->file->header.e_machine != EM_X86_64 || !start ||
	    !elf_read_code(rules->file, start, code, size) ||
	    !x86_bytes_below_frame_pointer(code, size, &distance))
		return false;
	state->registers[FRAME_FP] = state->registers[FRAME_SP] + distance;
	state->known |= UINT64_C(1) << FRAME_FP;
	return true;
}

static bool combine(uint8_t op, uint64_t *left, uint64_t right)
{
	if (op == DW_OP_plus)
		*left += right;
	else if (op == DW_OP_minus)
		*left -= right;
	else if (op == DW_OP_mul)
		*left *= right;
	else if (op == DW_OP_and)
		*left &= right;
	else if (op == DW_OP_shl)
		*left <<= right & 63;
	else if (op == DW_OP_ge)
		*left = (int64_t)*left >= (int64_t)right;
	else
		return false;
	return true;
}

static bool is_known(const struct unwind_state *state, unsigned reg)
{
	return state->known >> reg & 1;
}

static void set_register(struct unwind_state *state, unsigned reg, uint64_t value)
{
	state->registers[reg] = value;
	state->known |= UINT64_C(1) << reg;
}

static void load_register(struct unwind_state *state, unsigned reg, uint64_t address,
			  const struct stack_memory *stack)
{
	uint64_t value;

	/* In an epilogue the rule still names the slot of a register that was popped. */
	if (stack_memory_read(stack, address, &value))
		set_register(state, reg, value);
	else if (address >= stack->address)
		state->known &= ~(UINT64_C(1) << reg);
}

static enum frame_step end_program(const struct rule_step *step, struct unwind_state *caller,
				   struct unwind_state *state)
{
	if (step->op == OP_ROOT || step->op == OP_NO_RULE)
		return step->op == OP_ROOT ? STEP_IS_AT_ROOT : STEP_HAS_NO_RULE;
	if (step->op == OP_FAIL || !is_known(caller, step->reg))
		return STEP_HAS_FAILED;
	caller->registers[FRAME_PC] = caller->registers[step->reg];
	caller->is_at_return_address = step->op == OP_RETURN;
	*state = *caller;
	return STEPPED_TO_CALLER;
}

enum frame_step frame_rules_step(struct frame_rules *rules, uint64_t address,
				 const struct stack_memory *stack, struct unwind_state *state)
{
	/* The first two places are for a damaged rule to take from. */
	uint64_t values[2 + MAX_EXPRESSION_STEPS];
	uint64_t *const bottom = values + 1;
	uint64_t *top = bottom;
	struct unwind_state caller = *state;
	uint64_t cfa = 0;

	values[0] = values[1] = 0;
	for (const struct rule_step *step = program_at(rules, address); top >= bottom; step++) {
		uint64_t number = (uint64_t)(int64_t)step->number;

		if (step->op == DW_OP_call_frame_cfa) {
			*++top = cfa;
		} else if (step->op == DW_OP_plus_uconst) {
			*top += number;
		} else if (step->op == OP_LOAD_REGISTER) {
			load_register(&caller, step->reg, *TAKE_LEAVING(top, bottom), stack);
		} else if (step->op == DW_OP_bregx) {
			if (!is_known(state, step->reg) &&
			    !(step->reg == FRAME_FP && infer_frame_pointer(rules, address, state)))
				break;
			*++top = state->registers[step->reg] + number;
		} else if (step->op == OP_SET_CFA) {
			caller.registers[FRAME_SP] = cfa = *TAKE_LEAVING(top, bottom);
		} else if (step->op == OP_SET_REGISTER) {
			set_register(&caller, step->reg, *TAKE_LEAVING(top, bottom));
		} else if (step->op >= OP_RETURN) {
			return end_program(step, &caller, state);
		} else if (step->op == DW_OP_consts) {
			*++top = number;
		} else if (step->op == DW_OP_deref) {
			if (!stack_memory_read(stack, *top, top))
				break;
		} else if (!combine(step->op, top - 1, *top)) {
			break;
		} else {
			top--;
		}
	}
	return STEP_HAS_FAILED;
}

void frame_rules_free(struct frame_rules *rules)
{
	dwarf_cfi_end(rules->table);
	VEC_FREE(rules->functions);
	int_map_free(&rules->programs);
	VEC_FREE(rules->steps);
	debug_frame_free(&rules->debug_frame);
	int_map_free(&rules->layout_indexes);
	VEC_FREE(rules->layouts);
	int_map_free(&rules->reach_indexes);
	VEC_FOR (reach, rules->reaches)
		VEC_FREE(reach->parts);
	VEC_FREE(rules->reaches);
}
