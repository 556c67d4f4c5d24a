#include "code/stack_effect.h"

#include <Zydis/Zydis.h>
#include <elf.h>

enum { WORD_BYTES = 8 };

static const struct stack_value unknown;

static struct stack_value plus(struct stack_value value, int64_t offset)
{
	value.offset += offset;
	return value.is_loaded ? unknown : value;
}

static struct stack_value value_in(const struct stack_registers *registers, ZydisRegister name)
{
	return name == ZYDIS_REGISTER_RSP   ? registers->sp
	       : name == ZYDIS_REGISTER_RBP ? registers->fp
					    : unknown;
}

static struct stack_value address_of(const struct stack_registers *registers,
				     const ZydisDecodedOperand *operand)
{
	return operand->mem.index
		       ? unknown
		       : plus(value_in(registers, operand->mem.base), operand->mem.disp.value);
}

static struct stack_value load(const struct stack_registers *registers, struct stack_value address)
{
	if (!address.base || address.is_loaded)
		return unknown;
	if (address.base == registers->fp_slot.base && address.offset == registers->fp_slot.offset)
		return ENTERED_STACK_REGISTERS.fp;
	address.is_loaded = true;
	return address;
}

static struct stack_value value_of(const struct stack_registers *registers,
				   const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return load(registers, address_of(registers, operand));
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER
		       ? value_in(registers, operand->reg.value)
		       : unknown;
}

static void store(struct stack_registers *registers, struct stack_value address,
		  struct stack_value value)
{
	if (value.base == BASE_FP && !value.is_loaded && !value.offset && !registers->fp_slot.base)
		registers->fp_slot = address;
}

static void assign(struct stack_registers *registers, const ZydisDecodedOperand *operand,
		   struct stack_value value)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		store(registers, address_of(registers, operand), value);
	if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
		return;

	ZydisRegister whole =
		ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

	if (whole == ZYDIS_REGISTER_RSP || whole == ZYDIS_REGISTER_RBP)
		*(whole == ZYDIS_REGISTER_RSP ? &registers->sp : &registers->fp) =
			whole == operand->reg.value ? value : unknown;
}

static struct stack_value pop(struct stack_registers *registers)
{
	struct stack_value value = load(registers, registers->sp);

	registers->sp = plus(registers->sp, WORD_BYTES);
	return value;
}

static void apply_x86(struct stack_registers *registers, const ZydisDecodedInstruction *decoded,
		      const ZydisDecodedOperand *operands)
{
	ZydisMnemonic name = decoded->mnemonic;

	if (decoded->meta.category == ZYDIS_CATEGORY_PUSH || name == ZYDIS_MNEMONIC_PUSHFQ) {
		struct stack_value value = value_of(registers, operands);

		registers->sp = plus(registers->sp, -WORD_BYTES);
		store(registers, registers->sp, value);
	} else if (name == ZYDIS_MNEMONIC_POP) {
		assign(registers, operands, pop(registers));
	} else if (name == ZYDIS_MNEMONIC_POPFQ) {
		pop(registers);
	} else if (name == ZYDIS_MNEMONIC_LEAVE) {
		registers->sp = registers->fp;
		registers->fp = pop(registers);
	} else if (name == ZYDIS_MNEMONIC_MOV) {
		assign(registers, operands, value_of(registers, &operands[1]));
	} else if (name == ZYDIS_MNEMONIC_LEA) {
		assign(registers, operands, address_of(registers, &operands[1]));
	} else if ((name == ZYDIS_MNEMONIC_ADD || name == ZYDIS_MNEMONIC_SUB) &&
		   operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		assign(registers, operands,
		       plus(value_of(registers, operands),
			    operands[1].imm.value.s * (name == ZYDIS_MNEMONIC_ADD ? 1 : -1)));
	} else {
		for (size_t i = 0; i < decoded->operand_count; i++)
			if (operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
				assign(registers, &operands[i], unknown);
	}
}

static struct instruction follow_x86(const unsigned char *bytes, size_t size, uint64_t address,
				     struct stack_registers *registers)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return (struct instruction){0};

	struct instruction instruction = {
		.address = address,
		.length = decoded.length,
		.flow = x86_flow(&decoded),
		.is_padding = decoded.mnemonic == ZYDIS_MNEMONIC_NOP ||
			      decoded.mnemonic == ZYDIS_MNEMONIC_INT3,
		.touches_target = !decoded.raw.imm->is_relative &&
				  (decoded.attributes & ZYDIS_ATTRIB_IS_RELATIVE),
	};

	if (decoded.raw.imm->is_relative)
		instruction.target = address + decoded.length + decoded.raw.imm->value.u;
	if (instruction.flow == FLOW_JUMP && decoded.mnemonic != ZYDIS_MNEMONIC_JMP)
		instruction.condition = CONDITION_UNKNOWN;
	if (instruction.flow == FLOW_ONWARD)
		apply_x86(registers, &decoded, operands);
	return instruction;
}

struct instruction follow_instruction(int machine, const unsigned char *bytes, size_t size,
				      uint64_t address, struct stack_registers *registers)
{
	struct instruction instruction = {0};

	if (machine == EM_X86_64)
		return follow_x86(bytes, size, address, registers);
	*registers = (struct stack_registers){0};
	if (size >= sizeof(uint32_t))
		decode_code(machine, (instruction_outline[]){sizeof(uint32_t), 0}, bytes, address,
			    &instruction);
	return instruction;
}
