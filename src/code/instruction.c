#include "code/instruction.h"

#include <Zydis/Zydis.h>
#include <elf.h>
#include <string.h>

union x86_outline {
	struct {
		uint16_t length : 4;
		uint16_t distance_at : 4;
		uint16_t flow : 3;
		uint16_t is_conditional : 1;
		uint16_t touches_target : 1;
		uint16_t is_movable : 1;
		uint16_t is_padding : 1;
		uint16_t is_marker : 1;
	};
	instruction_outline word;
};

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

static bool x86_keeps_arguments(const ZydisDecodedInstruction *decoded,
				const ZydisDecodedOperand *operands)
{
	static const uint8_t precious[] = {X86_RDI, X86_RSI, X86_RDX, X86_RCX,
					   X86_R8,  X86_R9,  X86_RSP};

	for (const ZydisDecodedOperand *operand = operands;
	     operand < operands + decoded->operand_count; operand++)
		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
		    memchr(precious, x86_register_of(operand->reg.value), sizeof(precious)))
			return false;
	return true;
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

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

bool x86_bytes_below_frame_pointer(const unsigned char *bytes, size_t size, uint64_t *distance)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;
	bool is_set = false;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	*distance = 0;
	for (size_t at = 0; ZYAN_SUCCESS(
		     ZydisDecoderDecodeFull(&decoder, bytes + at, size - at, &decoded, operands));
	     at += decoded.length) {
		bool sets_stack_pointer =
			decoded.operand_count > 0 && is_register(operands, ZYDIS_REGISTER_RSP);

		if (!is_set)
			is_set = decoded.mnemonic == ZYDIS_MNEMONIC_MOV &&
				 is_register(&operands[0], ZYDIS_REGISTER_RBP) &&
				 is_register(&operands[1], ZYDIS_REGISTER_RSP);
		else if (decoded.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
			break;
		else if (decoded.mnemonic == ZYDIS_MNEMONIC_PUSH)
			*distance += sizeof(uint64_t);
		else if (sets_stack_pointer && decoded.mnemonic == ZYDIS_MNEMONIC_SUB &&
			 operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			*distance += operands[1].imm.value.u;
		else if (sets_stack_pointer)
			return false;
	}
	return is_set;
}

static struct instruction_details inspect_x86(const unsigned char *bytes,
					      const struct instruction *instruction)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	struct instruction_details details = {0};
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, instruction->length, &decoded,
						 operands)))
		return details;
	details.is_probeable = x86_is_probeable(&decoded);
	details.keeps_arguments = x86_keeps_arguments(&decoded, operands);
	details.is_stepped = !(decoded.mnemonic == ZYDIS_MNEMONIC_PUSH &&
			       operands->type == ZYDIS_OPERAND_TYPE_REGISTER) &&
			     decoded.mnemonic != ZYDIS_MNEMONIC_NOP &&
			     !decoded.raw.imm->is_relative;
	if (instruction->flow == FLOW_COMPUTED_JUMP)
		details.destination = x86_destination(&decoded, operands);
	return details;
}

enum flow x86_flow(const ZydisDecodedInstruction *decoded)
{
	bool is_direct = decoded->raw.imm->is_relative;

	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_CALL:
		return FLOW_CALL;
	case ZYDIS_MNEMONIC_JMP:
		if (is_direct)
			return FLOW_JUMP;
		/* notrack */
		return decoded->raw.prefix_count > 0 && decoded->raw.prefixes->value == 0x3e
			       ? FLOW_SWITCH
			       : FLOW_COMPUTED_JUMP;
	case ZYDIS_MNEMONIC_UD1:
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_HLT:
		return FLOW_TRAP;
	default:
		if (decoded->meta.category == ZYDIS_CATEGORY_RET)
			return FLOW_RETURN;
		return is_direct ? FLOW_JUMP : FLOW_ONWARD;
	}
}

/* As opposed to loop, jrcxz and xbegin. */
static bool is_plain_condition(const unsigned char *bytes, size_t distance_at, size_t length)
{
	return (bytes[distance_at - 1] & 0xf0) == (length - distance_at == 1 ? 0x70 : 0x80);
}

/* `*telling_bytes` is how many of the first bytes decide the outline: all but the numbers. */
static instruction_outline outline_x86(const unsigned char *bytes, size_t size,
				       size_t *telling_bytes)
{
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, true);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, size, &decoded)))
		return 0;
	*telling_bytes = decoded.length;
	/* The opcode of a 3DNow! instruction comes last. */
	if (decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_3DNOW)
		*telling_bytes = decoded.raw.disp.size	 ? decoded.raw.disp.offset
				 : decoded.raw.imm->size ? decoded.raw.imm->offset
							 : decoded.length;

	ZydisInstructionCategory category = decoded.meta.category;
	bool is_direct = decoded.raw.imm->is_relative;
	bool is_relative = !is_direct && (decoded.attributes & ZYDIS_ATTRIB_IS_RELATIVE);
	union x86_outline outline = {{
		.length = decoded.length,
		.flow = x86_flow(&decoded),
		.is_padding = decoded.mnemonic == ZYDIS_MNEMONIC_NOP ||
			      decoded.mnemonic == ZYDIS_MNEMONIC_INT3,
		.is_marker = decoded.mnemonic == ZYDIS_MNEMONIC_ENDBR64,
		.touches_target = is_relative && decoded.mnemonic != ZYDIS_MNEMONIC_LEA,
	}};

	if (is_direct || is_relative)
		outline.distance_at = is_direct ? decoded.raw.imm->offset : decoded.raw.disp.offset;
	outline.is_conditional =
		outline.flow == FLOW_JUMP && decoded.mnemonic != ZYDIS_MNEMONIC_JMP;
	outline.is_movable = outline.flow != FLOW_CALL && outline.flow != FLOW_TRAP &&
			     !outline.is_marker && category != ZYDIS_CATEGORY_SYSCALL &&
			     category != ZYDIS_CATEGORY_INTERRUPT &&
			     !(is_relative && decoded.address_width != 64) &&
			     (!outline.is_conditional ||
			      is_plain_condition(bytes, outline.distance_at, outline.length));
	return outline.word;
}

/*
 * Zydis takes most of the time of planning, and code repeats itself, so its answers are kept in a
 * tree with a level for each byte. An entry is an outline, or has no length and numbers a node.
 * Entries are set once, so threads share the tree with no lock.
 */
enum { LENGTH_BITS = 4, OUTLINE_NODES = 1 << (16 - LENGTH_BITS) };

static instruction_outline outline_tree[OUTLINE_NODES][256];

__attribute__((noinline)) static instruction_outline learn_x86_outline(const unsigned char *bytes,
								       size_t size)
{
	static size_t last_node;
	size_t telling_bytes = 0;
	instruction_outline outline = outline_x86(bytes, size, &telling_bytes);
	instruction_outline *entry = &outline_tree[0][bytes[0]];

	for (size_t depth = 1; depth < telling_bytes; depth++) {
		size_t node = LOAD_ONCE(*entry) ? 0 : __sync_add_and_fetch(&last_node, 1);

		if (node >= OUTLINE_NODES)
			return outline;
		__sync_bool_compare_and_swap(entry, 0, (instruction_outline)(node << LENGTH_BITS));
		if (outline_length(LOAD_ONCE(*entry)))
			return outline;
		entry = &outline_tree[LOAD_ONCE(*entry) >> LENGTH_BITS][bytes[depth]];
	}
	__sync_bool_compare_and_swap(entry, 0, outline);
	return outline;
}

static inline instruction_outline recall_x86_outline(const unsigned char *bytes, size_t size)
{
	instruction_outline entry = LOAD_ONCE(outline_tree[0][bytes[0]]);

	for (size_t depth = 1; entry && !outline_length(entry) && depth < size; depth++)
		entry = LOAD_ONCE(outline_tree[entry >> LENGTH_BITS][bytes[depth]]);
	if (!outline_length(entry))
		return learn_x86_outline(bytes, size);
	return outline_length(entry) <= size ? entry : 0;
}

static inline void decode_x86(union x86_outline outline, const unsigned char *bytes,
			      uint64_t address, struct instruction *instruction)
{
	int32_t distance;

	instruction->address = address;
	instruction->length = outline.length;
	instruction->flow = outline.flow;
	instruction->distance_at = outline.distance_at;
	instruction->touches_target = outline.touches_target;
	instruction->is_movable = outline.is_movable;
	instruction->is_padding = outline.is_padding;
	instruction->is_marker = outline.is_marker;
	/* With no branch, since the processor could not foresee one. */
	memcpy(&distance, bytes + outline.distance_at, sizeof(distance));

	int missing_bytes = outline.length - outline.distance_at - (int)sizeof(distance);
	int unused_bits = 24 & missing_bytes >> 31;
	uint8_t opcode = bytes[outline.distance_at - outline.is_conditional];
	uint8_t condition = outline.is_movable ? CONDITION_X86 + (opcode & 15) : CONDITION_UNKNOWN;

	distance = (int32_t)((uint32_t)distance << unused_bits) >> unused_bits;
	instruction->target = (address + outline.length + (uint64_t)(int64_t)distance) &
			      -(uint64_t)(outline.distance_at != 0);
	instruction->condition = (uint8_t)(condition & -outline.is_conditional);
}

/* A signed number of words, in `width` bits from bit `low` up. */
static uint64_t arm64_distance(uint32_t word, int low, int width)
{
	return (uint64_t)((int64_t)((uint64_t)word << (64 - low - width)) >> (64 - width)) * 4;
}

uint64_t arm64_adr_target(uint32_t word, uint64_t address)
{
	uint64_t distance = arm64_distance(word, 5, 19) | (word >> 29 & 3);

	return word >> 31 ? (address & ~0xfffULL) + (distance << 12) : address + distance;
}

static uint32_t arm64_word(const unsigned char *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

static bool arm64_is_hint(uint32_t word)
{
	return (word & 0xfffff01f) == 0xd503201f;
}

static bool arm64_is_exclusive(uint32_t word)
{
	return (word & 0x3f800000) == 0x08000000;
}

/* Every instruction is one word, and only those that name an address need a look. */
static void decode_arm64(uint32_t word, uint64_t address, struct instruction *instruction)
{
	*instruction = (struct instruction){
		.address = address, .length = sizeof(word), .is_marker = arm64_is_hint(word)};
	if ((word & 0x7c000000) == 0x14000000) {
		instruction->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
		instruction->target = address + arm64_distance(word, 0, 26);
	} else if (word >> 24 == 0x54 || (word & 0x7c000000) == 0x34000000) {
		instruction->flow = FLOW_JUMP;
		instruction->condition = CONDITION_UNKNOWN;
		instruction->target =
			address +
			arm64_distance(word, 5, (word & 0x7e000000) == 0x36000000 ? 14 : 19);
	} else if ((word & 0xfe000000) == 0xd6000000) {
		instruction->flow = (const uint8_t[]){FLOW_COMPUTED_JUMP, FLOW_CALL, FLOW_RETURN,
						      FLOW_TRAP}[word >> 21 & 3];
	} else if ((word & 0x3b000000) == 0x18000000) {
		instruction->target = address + arm64_distance(word, 5, 19);
		instruction->touches_target = true;
	} else if ((word & 0xffe0001f) == 0xd4200000 || !(word >> 16)) {
		instruction->flow = FLOW_TRAP;
	}
	instruction->is_movable = instruction->flow != FLOW_CALL &&
				  instruction->flow != FLOW_TRAP && word >> 24 != 0xd4 &&
				  !arm64_is_exclusive(word) && !instruction->touches_target;
}

static struct instruction_details inspect_arm64(uint32_t word,
						const struct instruction *instruction)
{
	bool is_system = (word & 0xfe000000) == 0xd4000000;
	bool is_authenticating = (word & 0xfe000800) == 0xd6000800;

	return (struct instruction_details){
		.destination = {.kind = ARG_REGISTER,
				.base = word >> 5 & 31,
				.index = NO_REGISTER,
				.size_bytes = 8},
		.is_probeable =
			!is_system && !arm64_is_exclusive(word) && !is_authenticating && word >> 16,
		.is_stepped = instruction->flow == FLOW_ONWARD,
		.keeps_arguments = arm64_is_hint(word),
	};
}

size_t outline_code(int machine, const unsigned char *bytes, size_t size,
		    instruction_outline *outlines)
{
	size_t count = 0;

	for (size_t done = 0; done < size; done += outline_length(outlines[count++])) {
		outlines[count] = machine == EM_X86_64
					  ? recall_x86_outline(bytes + done, size - done)
				  : size - done >= sizeof(uint32_t) ? sizeof(uint32_t)
								    : 0;
		if (!outlines[count])
			break;
	}
	outlines[count] = 0;
	return count;
}

void decode_code(int machine, const instruction_outline *outlines, const unsigned char *bytes,
		 uint64_t address, struct instruction *code)
{
	for (size_t done = 0; *outlines; done += outline_length(*outlines++)) {
		if (machine == EM_X86_64)
			decode_x86((union x86_outline){.word = *outlines}, bytes + done,
				   address + done, code++);
		else
			decode_arm64(arm64_word(bytes + done), address + done, code++);
	}
}

struct instruction_details inspect_instruction(int machine, const unsigned char *bytes,
					       const struct instruction *instruction)
{
	/* Most entries and exits are a push, a ret or a plain jump, whose first byte tells all. */
	static __thread struct instruction_details by_opcode[256];

	if (machine != EM_X86_64)
		return inspect_arm64(arm64_word(bytes), instruction);
	if (instruction->length > 1 &&
	    (instruction->flow != FLOW_JUMP || instruction->distance_at > 1))
		return inspect_x86(bytes, instruction);
	if (!by_opcode[*bytes].is_probeable)
		by_opcode[*bytes] = inspect_x86(bytes, instruction);
	return by_opcode[*bytes];
}

static uint32_t x86_bit_of(const ZydisDecodedOperand *operand)
{
	uint8_t number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER
				 ? x86_register_of(operand->reg.value)
				 : NO_REGISTER;

	return number == NO_REGISTER ? 0 : 1U << number;
}

static uint16_t x86_vector_bit_of(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
			       operand->reg.value >= ZYDIS_REGISTER_XMM0 &&
			       operand->reg.value <= ZYDIS_REGISTER_XMM15
		       ? (uint16_t)(1U << (operand->reg.value - ZYDIS_REGISTER_XMM0))
		       : 0;
}

static struct register_effect x86_register_effect(const unsigned char *bytes, size_t length)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	struct register_effect effect = {.source = NO_REGISTER, .constant = -1};
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	/* A pop is mostly of an epilogue, and the code behind that has the registers as before. */
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, length, &decoded, operands)) ||
	    (decoded.mnemonic == ZYDIS_MNEMONIC_POP && !is_register(operands, ZYDIS_REGISTER_RAX)))
		return effect;
	for (size_t i = 0; i < decoded.operand_count; i++) {
		if (operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) {
			effect.written |= x86_bit_of(&operands[i]);
			effect.vectors_written |= x86_vector_bit_of(&operands[i]);
		}
		if (operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_READ) {
			effect.read |= x86_bit_of(&operands[i]);
			effect.vectors_read |= x86_vector_bit_of(&operands[i]);
		}
		if (operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY &&
		    x86_register_of(operands[i].mem.base) != NO_REGISTER)
			effect.read |= 1U << x86_register_of(operands[i].mem.base) % 32;
	}
	/* One that is only cleared, or only partly written, tells nothing. */
	if (decoded.meta.category == ZYDIS_CATEGORY_CONVERT ||
	    decoded.meta.category == ZYDIS_CATEGORY_LOGICAL_FP ||
	    decoded.meta.category == ZYDIS_CATEGORY_LOGICAL)
		effect.vectors_read &= (uint16_t)~effect.vectors_written;
	/* musl clears %eax, and then puts a system call's number in %al. */
	if (decoded.operand_count < 2 ||
	    (operands->size < 32 && !is_register(operands, ZYDIS_REGISTER_AL)))
		return effect;
	if (decoded.mnemonic == ZYDIS_MNEMONIC_XOR &&
	    x86_bit_of(&operands[0]) == x86_bit_of(&operands[1]))
		effect.constant = effect.read = 0;
	if (decoded.mnemonic != ZYDIS_MNEMONIC_MOV && decoded.mnemonic != ZYDIS_MNEMONIC_MOVSXD)
		return effect;
	if (x86_bit_of(&operands[1]))
		effect.source = x86_register_of(operands[1].reg.value);
	else if (operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
		 operands[1].imm.value.u <= INT32_MAX)
		effect.constant = operands[1].imm.value.s;
	return effect;
}

static struct register_effect arm64_register_effect(uint32_t word)
{
	bool computes = (word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000;
	bool loads = (word & 0x0e000000) == 0x08000000 && (word & 0x00c00000);
	struct register_effect effect = {(uint32_t)(computes || loads) << (word & 31), NO_REGISTER,
					 .constant = -1};

	/* Arithmetic, loads and stores have a source there, but moves of constants and addresses do
	 * not. */
	if ((computes && (word & 0x1f800000) != 0x12800000 && (word & 0x1f000000) != 0x10000000) ||
	    (word & 0x0a000000) == 0x08000000)
		effect.read |= 1U << (word >> 5 & 31);
	if ((word & 0x0e000000) == 0x0a000000)
		effect.read |= 1U << (word >> 16 & 31);
	if (((word & 0x0e000000) == 0x08000000 && !loads) || (word & 0x7c000000) == 0x34000000)
		effect.read |= 1U << (word & 31) | (uint32_t)((word & 0x3a000000) == 0x28000000)
							   << (word >> 10 & 31);
	if ((word & 0x7fe00000) == 0x52800000) /* movz */
		effect.constant = word >> 5 & 0xffff;
	else if ((word & 0x7fe0ffe0) == 0x2a0003e0) /* mov */
		effect.source = word >> 16 & 31;
	else if ((word & 0xbffffc00) == 0x93407c00) /* sxtw, uxtw */
		effect.source = word >> 5 & 31;
	return effect;
}

struct register_effect register_effect_of(int machine, const unsigned char *bytes,
					  const struct instruction *instruction)
{
	/* %r11 to %rdi in the order of site.h, and x0 to x18. */
	const uint32_t of_callee =
		machine == EM_X86_64 ? (2U << X86_RDI) - (1U << X86_R11) : 0x7ffff;

	if (instruction->flow == FLOW_CALL)
		return (struct register_effect){of_callee, NO_REGISTER, .constant = -1};
	return machine == EM_X86_64 ? x86_register_effect(bytes, instruction->length)
				    : arm64_register_effect(arm64_word(bytes));
}

unsigned register_of_branch(int machine, const unsigned char *bytes,
			    const struct instruction *instruction)
{
	struct instruction jump = *instruction;

	jump.flow = FLOW_COMPUTED_JUMP;

	struct arg_spec destination = inspect_instruction(machine, bytes, &jump).destination;

	return destination.kind == ARG_REGISTER ? destination.base : NO_REGISTER;
}
