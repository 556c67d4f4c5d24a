#include "code/instruction.h"

#include <Zydis/Zydis.h>
#include <elf.h>
#include <string.h>

static uint8_t x86_register_of(ZydisRegister part)
{
	/* In the processor's order. */
	static const uint8_t numbers[] = {X86_RAX, X86_RCX, X86_RDX, X86_RBX, X86_RSP, X86_RBP,
					  X86_RSI, X86_RDI, X86_R8,  X86_R9,  X86_R10, X86_R11,
					  X86_R12, X86_R13, X86_R14, X86_R15};
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);

	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
		       ? numbers[whole - ZYDIS_REGISTER_RAX]
		       : NO_REGISTER;
}

/* Linux refuses these prefixes, most vector encodings and what traps, and may do so in silence. */
static bool x86_is_probeable(const ZydisDecodedInstruction *decoded)
{
	static const uint8_t refused[] = {0x26, 0x2e, 0x36, 0x3e, 0xf0};

	for (int i = 0; i < decoded->raw.prefix_count; i++)
		if (memchr(refused, decoded->raw.prefixes[i].value, sizeof(refused)))
			return false;
	return decoded->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
	       !(decoded->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED) &&
	       decoded->meta.category != ZYDIS_CATEGORY_INTERRUPT &&
	       decoded->meta.category != ZYDIS_CATEGORY_IO &&
	       decoded->meta.category != ZYDIS_CATEGORY_IOSTRINGOP &&
	       decoded->meta.category != ZYDIS_CATEGORY_SYSCALL &&
	       decoded->meta.branch_type != ZYDIS_BRANCH_TYPE_FAR;
}

static void x86_read_operands(const ZydisDecodedInstruction *decoded,
			      const ZydisDecodedOperand *operands, struct instruction *instruction)
{
	static const uint8_t precious[] = {X86_RDI, X86_RSI, X86_RDX, X86_RCX,
					   X86_R8,  X86_R9,  X86_RSP};

	instruction->keeps_arguments = true;
	for (const ZydisDecodedOperand *operand = operands;
	     operand < operands + decoded->operand_count; operand++) {
		bool is_memory = operand->type == ZYDIS_OPERAND_TYPE_MEMORY;

		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
		    memchr(precious, x86_register_of(operand->reg.value), sizeof(precious)))
			instruction->keeps_arguments = false;
		if ((is_memory && operand->mem.base == ZYDIS_REGISTER_RIP) ||
		    (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && operand->imm.is_relative)) {
			ZydisCalcAbsoluteAddress(decoded, operand, instruction->address,
						 &instruction->target);
			instruction->touches_target =
				is_memory && decoded->mnemonic != ZYDIS_MNEMONIC_LEA;
		}
	}
}

static struct arg_spec x86_destination(const ZydisDecodedInstruction *decoded,
				       const ZydisDecodedOperand *operand)
{
	struct arg_spec arg = {.kind = ARG_REGISTER, .index = NO_REGISTER, .size_bytes = 8};

	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
		arg.base = x86_register_of(operand->reg.value);
		return arg;
	}

	bool is_relative = operand->mem.base == ZYDIS_REGISTER_RIP;

	arg.kind = decoded->attributes & (ZYDIS_ATTRIB_HAS_SEGMENT_FS | ZYDIS_ATTRIB_HAS_SEGMENT_GS)
			   ? ARG_UNREADABLE
			   : ARG_MEMORY;
	arg.base = is_relative ? X86_RIP : x86_register_of(operand->mem.base);
	arg.index = x86_register_of(operand->mem.index);
	arg.shift = operand->mem.scale ? (uint8_t)__builtin_ctz(operand->mem.scale) : 0;
	arg.offset = operand->mem.disp.value + (is_relative ? decoded->length : 0);
	return arg;
}

static void x86_read_flow(const ZydisDecodedInstruction *decoded,
			  const ZydisDecodedOperand *operands, struct instruction *instruction)
{
	bool is_plain_condition = (decoded->opcode & 0xf0) ==
				  (decoded->opcode_map == ZYDIS_OPCODE_MAP_0F ? 0x80 : 0x70);
	ZydisMnemonic mnemonic = decoded->mnemonic;

	if (decoded->meta.category == ZYDIS_CATEGORY_RET) {
		instruction->flow = FLOW_RETURN;
	} else if (decoded->meta.category == ZYDIS_CATEGORY_CALL) {
		instruction->flow = FLOW_CALL;
	} else if (decoded->meta.category == ZYDIS_CATEGORY_COND_BR && instruction->target) {
		instruction->flow = FLOW_JUMP;
		instruction->condition = is_plain_condition ? CONDITION_X86 + (decoded->opcode & 15)
							    : CONDITION_UNKNOWN;
	} else if (mnemonic == ZYDIS_MNEMONIC_JMP &&
		   operands->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		instruction->flow = FLOW_JUMP;
	} else if (mnemonic == ZYDIS_MNEMONIC_JMP) {
		instruction->flow = decoded->attributes & ZYDIS_ATTRIB_HAS_NOTRACK
					    ? FLOW_SWITCH
					    : FLOW_COMPUTED_JUMP;
		instruction->destination = x86_destination(decoded, operands);
	} else if (mnemonic == ZYDIS_MNEMONIC_UD2 || mnemonic == ZYDIS_MNEMONIC_INT3 ||
		   mnemonic == ZYDIS_MNEMONIC_HLT) {
		instruction->flow = FLOW_TRAP;
	}
}

static bool decode_x86(const unsigned char *bytes, size_t size, struct instruction *instruction)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return false;
	instruction->length = decoded.length;
	instruction->is_probeable = x86_is_probeable(&decoded);
	instruction->is_marker = decoded.mnemonic == ZYDIS_MNEMONIC_ENDBR64;
	x86_read_operands(&decoded, operands, instruction);
	x86_read_flow(&decoded, operands, instruction);
	return true;
}

/* A signed number of words, in `width` bits from bit `low` up. */
static uint64_t arm64_distance(uint32_t word, int low, int width)
{
	return (uint64_t)((int64_t)((uint64_t)word << (64 - low - width)) >> (64 - width)) * 4;
}

/* Every instruction is one word, and only the branches need a look. */
static bool decode_arm64(const unsigned char *bytes, size_t size, struct instruction *instruction)
{
	uint32_t word;

	if (size < sizeof(word) || instruction->address % sizeof(word) != 0)
		return false;
	memcpy(&word, bytes, sizeof(word));

	bool is_hint = (word & 0xfffff01f) == 0xd503201f;
	bool is_system = (word & 0xfe000000) == 0xd4000000;
	bool is_exclusive = (word & 0x3f800000) == 0x08000000;
	bool is_authenticating = (word & 0xfe000800) == 0xd6000800;

	instruction->length = sizeof(word);
	instruction->is_probeable = !is_system && !is_exclusive && !is_authenticating && word >> 16;
	instruction->keeps_arguments = instruction->is_marker = is_hint;
	if ((word & 0x7c000000) == 0x14000000) {
		instruction->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
		instruction->target = instruction->address + arm64_distance(word, 0, 26);
	} else if (word >> 24 == 0x54 || (word & 0x7c000000) == 0x34000000) {
		instruction->flow = FLOW_JUMP;
		instruction->condition = CONDITION_UNKNOWN;
		instruction->target =
			instruction->address +
			arm64_distance(word, 5, (word & 0x7e000000) == 0x36000000 ? 14 : 19);
	} else if ((word & 0xfe000000) == 0xd6000000) {
		instruction->flow = (const uint8_t[]){FLOW_COMPUTED_JUMP, FLOW_CALL, FLOW_RETURN,
						      FLOW_TRAP}[word >> 21 & 3];
		instruction->destination = (struct arg_spec){.kind = ARG_REGISTER,
							     .base = word >> 5 & 31,
							     .index = NO_REGISTER,
							     .size_bytes = 8};
	} else if ((word & 0x3b000000) == 0x18000000) {
		instruction->target = instruction->address + arm64_distance(word, 5, 19);
		instruction->touches_target = true;
	} else if ((word & 0xffe0001f) == 0xd4200000 || !(word >> 16)) {
		instruction->flow = FLOW_TRAP;
	}
	return true;
}

bool decode_instruction(int machine, const unsigned char *bytes, size_t size, uint64_t address,
			struct instruction *instruction)
{
	*instruction = (struct instruction){.address = address};
	return (machine == EM_X86_64 ? decode_x86 : decode_arm64)(bytes, size, instruction);
}
