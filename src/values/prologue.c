/* It follows the straight run of code from the entry, and knows only moves and additions. */
#include "values/prologue.h"

#include <Zydis/Zydis.h>
#include <string.h>
#include <sys/param.h>

#include "code/exits.h"
#include "core/machine.h"
#include "values/built_frame.h"

enum {
	REGISTERS = FIRST_VECTOR_REGISTER + 32,
	MOST_BYTES = 1024,
	WORD_BYTES = 8,
	/* An aligned stack pointer lies at an unknown distance, which this one stands for. */
	ALIGNMENT_GAP_BYTES = 1 << 28,
};

struct prologue {
	struct piece held[REGISTERS];
	struct piece first_held[REGISTERS];
	bool is_written[REGISTERS];
	VEC(struct store {
		int64_t offset;
		struct piece piece;
	}) stores;
	bool is_cut;
};

void prologue_free(struct prologue *prologue)
{
	VEC_FREE(prologue->stores);
	free(prologue);
}

bool is_in_own_frame(const struct steps *address)
{
	int64_t offset;

	return steps_are_register(address, STACK_POINTER, &offset) && offset < 0;
}

static struct piece find_store(const struct prologue *prologue, const struct piece *slot,
			       bool wants_last)
{
	int64_t offset = slot->steps.items->number;

	for (size_t i = 0; i < prologue->stores.count; i++) {
		const struct store *store =
			&prologue->stores.items[wants_last ? prologue->stores.count - 1 - i : i];

		if ((uint64_t)(offset - store->offset) < store->piece.size_bytes)
			return piece_part(&store->piece, (uint64_t)(offset - store->offset),
					  slot->size_bytes);
	}
	return (struct piece){.size_bytes = slot->size_bytes};
}

struct piece prologue_slot(const struct prologue *prologue, const struct piece *slot)
{
	return find_store(prologue, slot, false);
}

bool is_kept_by_calls(unsigned number)
{
	return number == STACK_POINTER ||
	       (IS_ARM64 ? number >= 19 && number < ARM64_X30 : number <= X86_RBX);
}

struct piece prologue_register(const struct prologue *prologue, unsigned number)
{
	return is_kept_by_calls(number) && prologue->is_written[number]
		       ? prologue->first_held[number]
		       : piece_of_number(steps_of_register(number, 0), WORD_BYTES);
}

static void set(struct prologue *prologue, unsigned number, struct piece piece)
{
	if (number >= REGISTERS)
		return;
	prologue->held[number] = piece;
	/* The stack pointer has reached its place by the first store. */
	if (number == STACK_POINTER ? prologue->stores.count == 0 : !prologue->is_written[number])
		prologue->first_held[number] = piece;
	prologue->is_written[number] = true;
}

/* A narrow load is taken to have filled the register. */
static struct piece get(const struct prologue *prologue, unsigned number, uint64_t size_bytes)
{
	const struct piece *held = number < REGISTERS ? &prologue->held[number] : NULL;

	return held ? piece_part(held, 0, MIN(size_bytes, held->size_bytes)) : (struct piece){0};
}

struct piece prologue_last_held(const struct prologue *prologue, unsigned number)
{
	return prologue->is_cut ? (struct piece){0} : get(prologue, number, WORD_BYTES);
}

static struct piece sum(const struct prologue *prologue, unsigned base, int64_t offset)
{
	struct piece piece = get(prologue, base, WORD_BYTES);
	struct steps steps;

	if (piece.size_bytes != WORD_BYTES || !piece_read(&piece, false, &steps))
		return (struct piece){0};
	steps_offset(&steps, offset);
	return piece_of_number(steps, WORD_BYTES);
}

static struct piece load(const struct prologue *prologue, struct piece address, uint64_t size_bytes)
{
	struct piece piece = piece_in_memory(address.steps, size_bytes);

	if (!address.kind)
		return address;
	return is_in_own_frame(&address.steps) ? find_store(prologue, &piece, true) : piece;
}

/* A register that the function only saves for its caller is no argument. */
static void store(struct prologue *prologue, struct piece address, struct piece piece)
{
	const struct value_step *source = piece.steps.items;

	if (!address.kind || !is_in_own_frame(&address.steps) || !piece.kind ||
	    source->kind == STEP_CONSTANT ||
	    (source->detail != STACK_POINTER &&
	     (is_kept_by_calls(source->detail) || (IS_ARM64 && source->detail == ARM64_X30))))
		return;
	*VEC_ADD(prologue->stores) = (struct store){address.steps.items->number, piece};
}

static struct piece lowest_bit(struct piece piece)
{
	struct steps steps;

	if (!piece_read(&piece, false, &steps))
		return (struct piece){0};
	steps_bits(&steps, 0, 1, false);
	return piece_of_number(steps, WORD_BYTES);
}

static struct piece difference(const struct prologue *prologue, unsigned base, unsigned other)
{
	struct piece piece = get(prologue, other, WORD_BYTES);
	int64_t number;

	return piece.kind && steps_are_constant(&piece.steps, &number)
		       ? sum(prologue, base, -number)
		       : (struct piece){0};
}

static unsigned x86_number(ZydisRegister name)
{
	static const uint8_t numbers[] = {X86_RAX, X86_RCX, X86_RDX, X86_RBX, X86_RSP, X86_RBP,
					  X86_RSI, X86_RDI, X86_R8,  X86_R9,  X86_R10, X86_R11,
					  X86_R12, X86_R13, X86_R14, X86_R15};
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);

	if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15)
		return numbers[whole - ZYDIS_REGISTER_RAX];
	return whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM31
		       ? FIRST_VECTOR_REGISTER + (unsigned)(whole - ZYDIS_REGISTER_ZMM0)
		       : REGISTERS;
}

static struct piece x86_address(const struct prologue *prologue, const ZydisDecodedOperand *operand)
{
	return operand->mem.index || operand->mem.segment == ZYDIS_REGISTER_FS
		       ? (struct piece){0}
		       : sum(prologue, x86_number(operand->mem.base), operand->mem.disp.value);
}

static struct piece x86_value(const struct prologue *prologue, const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return load(prologue, x86_address(prologue, operand), operand->size / 8);
	if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return piece_of_number(steps_of_constant(operand->imm.value.u), WORD_BYTES);
	if (operand->reg.value >= ZYDIS_REGISTER_AH && operand->reg.value <= ZYDIS_REGISTER_BH)
		return (struct piece){0};
	return get(prologue, x86_number(operand->reg.value), operand->size / 8);
}

static bool is_x86_move(const ZydisDecodedInstruction *decoded)
{
	static const char *const names[] = {
		"mov",	  "movzx",  "movsx",  "movsxd", "movd",	  "movq",   "movss",  "movsd",
		"movaps", "movups", "movapd", "movupd", "movdqa", "movdqu", "movlpd", "movlps"};
	const char *name = ZydisMnemonicGetString(decoded->mnemonic);

	for (size_t i = 0; decoded->operand_count_visible == 2 && i < COUNT_OF(names); i++)
		if (strcmp(name + (*name == 'v'), names[i]) == 0)
			return true;
	return false;
}

/* What it puts in its first operand, if that is all it does. */
static bool x86_result(const struct prologue *prologue, const ZydisDecodedInstruction *decoded,
		       const ZydisDecodedOperand *operands, struct piece *result)
{
	ZydisMnemonic name = decoded->mnemonic;
	unsigned first = operands->type == ZYDIS_OPERAND_TYPE_REGISTER
				 ? x86_number(operands->reg.value)
				 : REGISTERS;
	bool has_number = decoded->operand_count_visible == 2 &&
			  operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
	int64_t number = has_number ? operands[1].imm.value.s : 0;

	if (is_x86_move(decoded))
		*result = x86_value(prologue, &operands[1]);
	else if (name == ZYDIS_MNEMONIC_LEA)
		*result = x86_address(prologue, &operands[1]);
	else if (name == ZYDIS_MNEMONIC_AND && first == X86_RSP)
		*result = sum(prologue, first, -ALIGNMENT_GAP_BYTES);
	else if (name == ZYDIS_MNEMONIC_AND && number == 1 && first < REGISTERS)
		*result = lowest_bit(x86_value(prologue, operands));
	else if ((name == ZYDIS_MNEMONIC_ADD || name == ZYDIS_MNEMONIC_SUB) && has_number &&
		 operands->size == 64)
		*result = sum(prologue, first, name == ZYDIS_MNEMONIC_ADD ? number : -number);
	else if (name == ZYDIS_MNEMONIC_SUB && first == X86_RSP &&
		 operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER)
		*result = difference(prologue, first, x86_number(operands[1].reg.value));
	else
		return false;
	return true;
}

static void follow_x86(struct prologue *prologue, const unsigned char *bytes, size_t size)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;
	struct piece result;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return;
	if (decoded.meta.category == ZYDIS_CATEGORY_PUSH) {
		set(prologue, X86_RSP, sum(prologue, X86_RSP, -WORD_BYTES));
	} else if (!x86_result(prologue, &decoded, operands, &result)) {
		for (size_t i = 0; i < decoded.operand_count; i++)
			if (operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER &&
			    (operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
				set(prologue, x86_number(operands[i].reg.value), (struct piece){0});
	} else if (operands->type == ZYDIS_OPERAND_TYPE_MEMORY) {
		store(prologue, x86_address(prologue, operands),
		      piece_part(&result, 0, MIN(result.size_bytes, operands->size / 8U)));
	} else {
		set(prologue, x86_number(operands->reg.value), result);
	}
}

/* A load or store of one register or two, at a register plus a number. False for any other. */
static bool follow_arm64_transfer(struct prologue *prologue, uint32_t word)
{
	bool is_pair = (word & 0x3a000000) == 0x28000000;
	bool is_scaled = (word & 0x3b000000) == 0x39000000;
	bool is_vector = word >> 26 & 1;
	bool is_load = is_pair || is_vector ? word >> 22 & 1 : word >> 22 & 3;
	unsigned scale = word >> 30;
	unsigned base = word >> 5 & 31;

	if (!is_pair && !is_scaled && (word & 0x3b200000) != 0x38000000)
		return false;
	if (is_pair)
		scale = 2 + (is_vector ? scale : scale >> 1);
	else if (is_vector && (word >> 23 & 1))
		scale = 4;

	int64_t size = 1 << scale;
	int64_t offset = is_pair     ? (int64_t)low_bits(word >> 15, 7, true) * size
			 : is_scaled ? (word >> 10 & 0xfff) * size
				     : (int64_t)low_bits(word >> 12, 9, true);
	/* 1 changes the base afterwards, and 3 before. */
	unsigned mode = is_scaled ? 0 : word >> (is_pair ? 23 : 10) & 3;
	struct piece moved = sum(prologue, base, offset);
	struct piece addresses[] = {sum(prologue, base, mode == 1 ? 0 : offset),
				    sum(prologue, base, (mode == 1 ? 0 : offset) + size)};

	if (mode & 1)
		set(prologue, base, moved);
	for (unsigned i = 0; i <= is_pair; i++) {
		unsigned number = (word >> 10 * i & 31) + (is_vector ? FIRST_VECTOR_REGISTER : 0);

		if (number == ARM64_SP || (is_vector && !is_load && (number & 31) >= 8))
			continue;
		if (is_load)
			set(prologue, number, load(prologue, addresses[i], (uint64_t)size));
		else
			store(prologue, addresses[i], get(prologue, number, (uint64_t)size));
	}
	return true;
}

static void follow_arm64(struct prologue *prologue, const unsigned char *bytes,
			 const struct instruction *instruction)
{
	struct register_effect effect = register_effect_of(EM_AARCH64, bytes, instruction);
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));

	unsigned to = word & 31;
	unsigned from = word >> 5 & 31;
	int64_t number = (int64_t)(word >> 10 & 0xfff) << (word >> 22 & 1) * 12;

	if (follow_arm64_transfer(prologue, word))
		return;
	if ((word & 0xbf800000) == 0x91000000) /* add, sub */
		set(prologue, to, sum(prologue, from, word >> 30 & 1 ? -number : number));
	else if ((word & 0xffe0ffff) == 0xcb2063ff) /* sub sp, sp, xN */
		set(prologue, to, difference(prologue, to, word >> 16 & 31));
	else if ((word & 0xff80001f) == 0x9200001f) /* and sp */
		set(prologue, to, sum(prologue, from, -ALIGNMENT_GAP_BYTES));
	else if ((word & 0xfffffc00) == 0x12000000) /* and 1 */
		set(prologue, to, lowest_bit(get(prologue, from, 1)));
	else if ((word & 0xffbffc00) == 0x1e204000) /* fmov */
		set(prologue, FIRST_VECTOR_REGISTER + to,
		    get(prologue, FIRST_VECTOR_REGISTER + from, WORD_BYTES));
	else if ((word & 0x0e000000) == 0x0e000000 && !effect.written)
		set(prologue, FIRST_VECTOR_REGISTER + to, (struct piece){0});
	else
		for (unsigned i = 0; i < ARM64_SP; i++)
			if (effect.written >> i & 1)
				set(prologue, i,
				    effect.constant >= 0
					    ? piece_of_number(
						      steps_of_constant((uint64_t)effect.constant),
						      WORD_BYTES)
					    : get(prologue, effect.source, WORD_BYTES));
}

struct prologue *prologue_follow(struct code_map *map, uint64_t entry, uint64_t end)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	struct code_part part = function_starting_at(map, entry);
	struct prologue *prologue = NEW(struct prologue);

	for (unsigned i = 0; i < REGISTERS; i++)
		prologue->held[i] = piece_of_number(steps_of_register(i, 0), WORD_BYTES);

	struct built_frame frame = end == UINT64_MAX ? find_built_frame(map, part)
						     : (struct built_frame){.base = NO_REGISTER};

	part = (struct code_part){entry, MIN(MIN(part.end, end), entry + MOST_BYTES)};
	prologue->is_cut = part.end != end;
	code_map_decode(map, part, &listing);
	VEC_FOR (instruction, listing.code) {
		const unsigned char *bytes = listing_bytes(&listing, instruction->address);
		bool is_early = prologue->stores.count == 0;

		/* mcount and probes of the stack come first, and keep the arguments. */
		if (instruction->flow == FLOW_CALL && is_early)
			continue;
		if (instruction->flow == FLOW_JUMP && instruction->condition && is_early &&
		    instruction->target < instruction->address && !IS_ARM64)
			set(prologue, X86_RSP, get(prologue, X86_R11, WORD_BYTES));
		else if (instruction->flow != FLOW_ONWARD)
			break;
		else if (IS_ARM64)
			follow_arm64(prologue, bytes, instruction);
		else
			follow_x86(prologue, bytes, instruction->length);
	}
	VEC_FOR (instruction, listing.code)
		prologue->is_cut |= instruction->flow != FLOW_ONWARD;
	if (frame.base == FRAME_POINTER && !prologue->is_written[STACK_POINTER])
		set(prologue, STACK_POINTER, (struct piece){0});
	if (frame.base != NO_REGISTER) {
		prologue->first_held[frame.base] =
			piece_of_number(steps_of_register(STACK_POINTER, frame.offset), WORD_BYTES);
		prologue->is_written[frame.base] = true;
	}
	return prologue;
}
