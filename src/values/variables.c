#include "values/variables.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "core/machine.h"
#include "values/types.h"

enum { WORD_BYTES = 8, MAX_DEPTH = 4, MOST_VARIABLES = 1024 };

#define WHOLE_VALUE UINT64_MAX

void code_place_free(struct code_place *place)
{
	if (place->prologue)
		prologue_free(place->prologue);
}

static struct variable *find_variable(const variables *list, const char *name)
{
	VEC_FOR (variable, *list)
		if (strcmp(variable->name, name) == 0)
			return variable;
	return NULL;
}

/* LLVM may put a parameter in a block. One that is listed already gets the later entry. */
static void add_parameters(Dwarf_Die *scope, variables *list, int depth)
{
	FOR_EACH_CHILD (child, scope) {
		const char *name =
			dwarf_tag(&child) == DW_TAG_formal_parameter ? dwarf_diename(&child) : NULL;

		if (dwarf_tag(&child) == DW_TAG_lexical_block && depth < 2)
			add_parameters(&child, list, depth + 1);
		if (name && list->count < MOST_VARIABLES)
			*(find_variable(list, name) ?: VEC_ADD(*list)) =
				(struct variable){name, .entry = child};
	}
}

void list_parameters(Dwarf_Die *function, variables *list)
{
	Dwarf_Attribute reference;
	Dwarf_Die origin;

	if (dwarf_formref_die(dwarf_attr(function, DW_AT_abstract_origin, &reference), &origin))
		add_parameters(&origin, list, 0);
	add_parameters(function, list, 0);
}

static Dwarf_Die first_parameter(Dwarf_Die *function)
{
	FOR_EACH_CHILD (child, function)
		if (dwarf_tag(&child) == DW_TAG_formal_parameter)
			return child;
	return (Dwarf_Die){0};
}

/* A future that has not been polled holds them, and nothing else. */
void list_captured_parameters(Dwarf_Die *function, variables *list)
{
	struct variants states CLEANUP_IN_PLACE(variants_free) = {0};
	member_list pinned CLEANUP_VEC = {0};
	Dwarf_Die future = first_parameter(function);
	Dwarf_Die type = type_of(&future);

	if (text_after(dwarf_diename(function) ?: "", "{async_fn#"))
		list_members(&type, &pinned);
	if (pinned.count != 1)
		return;
	type = type_of(&pinned.items->type);
	/* Its context is not the function's. */
	list->count = 0;
	FOR_EACH_CHILD (member,
			list_variants(&type, &states) ? &states.list.items->member.type : NULL)
		if (dwarf_diename(&member) && list->count < MOST_VARIABLES)
			*VEC_ADD(*list) = (struct variable){dwarf_diename(&member), member, future};
}

static void add_variables(const struct code_place *place, const struct debug_unit *unit,
			  Dwarf_Die *scope, variables *list, int depth)
{
	FOR_EACH_CHILD (child, scope) {
		entry_ranges ranges CLEANUP_VEC = {0};
		bool holds = false;

		if (dwarf_tag(&child) == DW_TAG_lexical_block ||
		    dwarf_tag(&child) == DW_TAG_inlined_subroutine)
			entry_ranges_add(&ranges, unit, &child);
		VEC_FOR (range, ranges)
			holds |= place->address - range->start < range->end - range->start;
		if (holds && depth < MAX_NESTING)
			add_variables(place, unit, &child, list, depth + 1);
	}
	FOR_EACH_CHILD (child, scope) {
		int tag = dwarf_tag(&child);
		const char *name = tag == DW_TAG_formal_parameter || tag == DW_TAG_variable
					   ? dwarf_diename(&child)
					   : NULL;

		if (name && list->count < MOST_VARIABLES && !find_variable(list, name))
			*VEC_ADD(*list) = (struct variable){name, .entry = child};
	}
}

void list_variables_at(const struct code_place *place, variables *list)
{
	Dwarf_Die *function = debug_info_function_at(place->info, place->address);

	if (function)
		add_variables(place, debug_info_unit_at(place->info, place->address), function,
			      list, 0);
}

static const struct prologue *prologue_of(struct code_place *place)
{
	if (!place->prologue)
		place->prologue = prologue_follow(place->map, place->address, UINT64_MAX);
	return place->prologue;
}

struct piece piece_at(struct code_place *place, const struct location *location, uint64_t offset,
		      uint64_t size_bytes)
{
	struct piece piece = location_part(location, offset, size_bytes);

	return place->is_entry && piece.kind == PIECE_IN_MEMORY && is_in_own_frame(&piece.steps)
		       ? prologue_slot(prologue_of(place), &piece)
		       : piece;
}

/* NO_REGISTER for one that no hook can read. */
static unsigned register_of(uint64_t dwarf_number)
{
	enum { X86_XMM0 = 17, ARM64_V0 = 64 };
	static const uint8_t x86[] = {X86_RAX, X86_RDX, X86_RCX, X86_RBX, X86_RSI, X86_RDI,
				      X86_RBP, X86_RSP, X86_R8,	 X86_R9,  X86_R10, X86_R11,
				      X86_R12, X86_R13, X86_R14, X86_R15};
	uint64_t vector = dwarf_number - (IS_ARM64 ? ARM64_V0 : X86_XMM0);

	if (vector < VECTOR_REGISTERS)
		return FIRST_VECTOR_REGISTER + (unsigned)vector;
	if (IS_ARM64)
		return dwarf_number <= ARM64_SP ? (unsigned)dwarf_number : NO_REGISTER;
	return dwarf_number < COUNT_OF(x86) ? x86[dwarf_number] : NO_REGISTER;
}

/* One of DWARF's expressions, as far as it has been read. Each function gives false if it fails. */
struct evaluation {
	struct code_place *place;
	Dwarf_Attribute *attribute;
	struct steps stack[MAX_DEPTH];
	size_t depth;
	/* The top one is the value, and not its address. */
	bool is_number;
	/* It is that of a frame's base, or of a value at the entry, which nest no further. */
	bool is_inner;
	/* Its registers are those of the hook, also at a function's entry. */
	bool is_literal;
};

static bool push(struct evaluation *evaluation, struct steps steps)
{
	if (evaluation->depth == MAX_DEPTH)
		return false;
	evaluation->stack[evaluation->depth++] = steps;
	return true;
}

static bool push_register(struct evaluation *evaluation, uint64_t dwarf_number, uint64_t offset)
{
	struct code_place *place = evaluation->place;
	unsigned number = register_of(dwarf_number);
	struct steps steps = steps_of_register(number, 0);

	if (number == NO_REGISTER)
		return false;
	if (place->is_entry && !evaluation->is_literal &&
	    (place->is_in_prologue || is_kept_by_calls(number))) {
		struct piece piece =
			(place->is_in_prologue ? prologue_last_held
					       : prologue_register)(prologue_of(place), number);

		if (!piece_read(&piece, false, &steps))
			return false;
	}
	steps_offset(&steps, (int64_t)offset);
	return push(evaluation, steps);
}

static bool push_frame_address(struct evaluation *evaluation)
{
	struct code_place *place = evaluation->place;
	struct frame_address rule = code_map_frame_address(place->map, place->address);

	if (place->is_entry)
		return push(evaluation, steps_of_register(STACK_POINTER, CALL_PUSHES_BYTES));
	return rule.is_known && push_register(evaluation, rule.dwarf_base, (uint64_t)rule.offset);
}

static bool run_operation(struct evaluation *evaluation, const Dwarf_Op *operation);

static bool push_inner(struct evaluation *evaluation, Dwarf_Attribute *attribute, bool is_literal,
		       uint64_t offset)
{
	struct evaluation inner = {evaluation->place, attribute, .is_inner = true,
				   .is_literal = is_literal};
	Dwarf_Op *operations;
	size_t count;

	if (evaluation->is_inner || !attribute ||
	    dwarf_getlocation_addr(attribute, evaluation->place->address, &operations, &count, 1) !=
		    1)
		return false;
	for (size_t i = 0; i < count; i++)
		if (!run_operation(&inner, &operations[i]))
			return false;
	steps_offset(inner.stack, (int64_t)offset);
	return inner.depth == 1 && push(evaluation, *inner.stack);
}

static bool push_address(struct evaluation *evaluation, const Dwarf_Op *operation)
{
	Dwarf_Addr address = operation->number;
	Dwarf_Attribute indexed;

	if (operation->atom != DW_OP_addr &&
	    (dwarf_getlocation_attr(evaluation->attribute, operation, &indexed) != 0 ||
	     dwarf_formaddr(&indexed, &address) != 0))
		return false;
	return address &&
	       push(evaluation,
		    steps_of_register(PROGRAM_COUNTER,
				      (int64_t)(address - evaluation->place->hook_address)));
}

static bool push_block(struct evaluation *evaluation, const Dwarf_Block *block)
{
	uint64_t number = 0;

	memcpy(&number, block->data, MIN(block->length, sizeof(number)));
	evaluation->is_number = true;
	return push(evaluation, steps_of_constant(number));
}

static bool load(struct evaluation *evaluation, struct steps *top, uint64_t size_bytes)
{
	struct location location = location_of(piece_in_memory(*top, size_bytes));
	struct piece piece = piece_at(evaluation->place, &location, 0, size_bytes);

	return piece_read(&piece, false, top);
}

/* A type of 0 is that of an address. */
static bool convert(struct evaluation *evaluation, const Dwarf_Op *operation, struct steps *top)
{
	Dwarf_Die type;

	if (!operation->number)
		return true;
	if (dwarf_getlocation_die(evaluation->attribute, operation, &type) != 0 ||
	    entry_number(&type, DW_AT_encoding) == DW_ATE_float)
		return false;

	/* LLVM gives a type of one bit a size of 0. */
	uint64_t bits = 8 * entry_number(&type, DW_AT_byte_size) ?: 1;

	steps_bits(top, 0, (unsigned)MIN(bits, 64),
		   entry_number(&type, DW_AT_encoding) == DW_ATE_signed);
	return true;
}

static bool join(struct evaluation *evaluation, unsigned atom)
{
	static const uint8_t kinds[] = {
		[DW_OP_and] = STEP_AND,		[DW_OP_minus] = STEP_SUBTRACT,
		[DW_OP_mul] = STEP_MULTIPLY,	[DW_OP_or] = STEP_OR,
		[DW_OP_plus] = STEP_ADD,	[DW_OP_shl] = STEP_SHIFT_LEFT,
		[DW_OP_shr] = STEP_SHIFT_RIGHT, [DW_OP_xor] = STEP_XOR};
	int64_t number;

	if (evaluation->depth < 2 || atom >= COUNT_OF(kinds) || !kinds[atom])
		return false;

	struct steps *right = &evaluation->stack[--evaluation->depth];

	if ((atom == DW_OP_plus || atom == DW_OP_minus) && steps_are_constant(right, &number)) {
		steps_offset(right - 1, atom == DW_OP_plus ? number : -number);
		return true;
	}
	steps_append(right - 1, right);
	steps_add(right - 1, kinds[atom], 0, 0);
	return true;
}

static bool change_top(struct evaluation *evaluation, const Dwarf_Op *operation, struct steps *top)
{
	switch (operation->atom) {
	case DW_OP_stack_value:
		return evaluation->is_number = true;
	case DW_OP_plus_uconst:
		steps_offset(top, (int64_t)operation->number);
		return true;
	case DW_OP_deref:
		return load(evaluation, top, WORD_BYTES);
	case DW_OP_deref_size:
		return load(evaluation, top, operation->number);
	case DW_OP_dup:
		return push(evaluation, *top);
	case DW_OP_not:
	case DW_OP_neg:
		steps_join_constant(top, STEP_XOR, UINT64_MAX);
		steps_offset(top, operation->atom == DW_OP_neg);
		return true;
	case DW_OP_convert:
	case DW_OP_GNU_convert:
		return convert(evaluation, operation, top);
	default:
		return join(evaluation, operation->atom);
	}
}

static bool run_operation(struct evaluation *evaluation, const Dwarf_Op *operation)
{
	struct code_place *place = evaluation->place;
	unsigned atom = operation->atom;
	Dwarf_Attribute attribute;
	Dwarf_Block block;

	if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
		return push(evaluation, steps_of_constant(atom - DW_OP_lit0));
	if (atom >= DW_OP_const1u && atom <= DW_OP_consts)
		return push(evaluation, steps_of_constant(operation->number));
	if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
		return push_register(evaluation, atom - DW_OP_breg0, operation->number);
	if ((atom >= DW_OP_reg0 && atom <= DW_OP_reg31) || atom == DW_OP_regx)
		return evaluation->is_number = push_register(
			       evaluation,
			       atom == DW_OP_regx ? operation->number : atom - DW_OP_reg0, 0);
	switch (atom) {
	case DW_OP_bregx:
		return push_register(evaluation, operation->number, operation->number2);
	case DW_OP_regval_type:
	case DW_OP_GNU_regval_type:
		return register_of(operation->number) < FIRST_VECTOR_REGISTER &&
		       push_register(evaluation, operation->number, 0);
	case DW_OP_call_frame_cfa:
		return push_frame_address(evaluation);
	case DW_OP_fbreg:
		return push_inner(evaluation,
				  dwarf_attr(debug_info_function_at(place->info, place->address),
					     DW_AT_frame_base, &attribute),
				  false, operation->number);
	case DW_OP_entry_value:
	case DW_OP_GNU_entry_value:
		return place->is_entry &&
		       dwarf_getlocation_attr(evaluation->attribute, operation, &attribute) == 0 &&
		       push_inner(evaluation, &attribute, true, 0);
	case DW_OP_addr:
	case DW_OP_addrx:
	case DW_OP_GNU_addr_index:
		return push_address(evaluation, operation);
	case DW_OP_implicit_value:
		return dwarf_getlocation_implicit_value(evaluation->attribute, operation, &block) ==
			       0 &&
		       push_block(evaluation, &block);
	default:
		return evaluation->depth > 0 &&
		       change_top(evaluation, operation, &evaluation->stack[evaluation->depth - 1]);
	}
}

static struct piece piece_of(const struct evaluation *evaluation, uint64_t size_bytes)
{
	if (evaluation->depth == 0)
		return (struct piece){.size_bytes = size_bytes};
	return (evaluation->is_number ? piece_of_number : piece_in_memory)(
		evaluation->stack[evaluation->depth - 1], size_bytes);
}

static struct location evaluate(struct code_place *place, Dwarf_Attribute *attribute,
				const Dwarf_Op *operations, size_t count)
{
	struct evaluation evaluation = {place, .attribute = attribute};
	struct location location = {0};
	uint64_t spare_bits = 0;
	bool is_sound = true;

	for (const Dwarf_Op *at = operations; at < operations + count; at++) {
		if (at->atom != DW_OP_piece && at->atom != DW_OP_bit_piece) {
			is_sound = is_sound && run_operation(&evaluation, at);
			continue;
		}

		/* A bool may be one bit, and a gap of seven. */
		uint64_t bits = at->atom == DW_OP_piece ? 8 * at->number : at->number;
		uint64_t size_bytes = howmany(bits - MIN(spare_bits, bits), 8);

		if (!is_sound || spare_bits || (at->atom == DW_OP_bit_piece && at->number2))
			evaluation.depth = 0;
		if (size_bytes && location.count < MAX_PIECES)
			location.pieces[location.count++] = piece_of(&evaluation, size_bytes);
		spare_bits = (spare_bits - bits) % 8;
		evaluation.depth = evaluation.is_number = 0;
		is_sound = true;
	}
	return location.count || !is_sound ? location
					   : location_of(piece_of(&evaluation, WHOLE_VALUE));
}

static struct location constant_location(struct code_place *place, Dwarf_Attribute *constant)
{
	struct evaluation evaluation = {place, .is_number = true};
	Dwarf_Block block;
	Dwarf_Word number;

	if (dwarf_formudata(constant, &number) == 0)
		push(&evaluation, steps_of_constant(number));
	else if (dwarf_formblock(constant, &block) == 0)
		push_block(&evaluation, &block);
	return location_of(piece_of(&evaluation, WHOLE_VALUE));
}

/* Whether it is a register of the entry, or lies on the stack there. */
static bool is_as_passed(const struct piece *piece)
{
	const struct value_step *first = piece->steps.items;

	if (first->kind != STEP_REGISTER || first->detail == STACK_POINTER)
		return first->kind == STEP_REGISTER;
	for (size_t i = 1; i < piece->steps.count; i++)
		if (first[i].kind != STEP_BITS)
			return false;
	return piece->kind == PIECE_IS_NUMBER && first->number == 0;
}

/* LLVM may describe a parameter only from some instructions into the function. */
static struct location evaluate_later(const struct code_place *entry, uint64_t address,
				      Dwarf_Attribute *attribute, const Dwarf_Op *operations,
				      size_t count)
{
	struct code_place later CLEANUP_IN_PLACE(code_place_free) = *entry;

	later.prologue = prologue_follow(entry->map, entry->address, address);
	later.is_in_prologue = true;
	return evaluate(&later, attribute, operations, count);
}

struct location variable_location(struct code_place *place, Dwarf_Die *variable)
{
	const struct debug_unit *unit = debug_info_unit_at(place->info, place->address);
	Dwarf_Attribute attribute;
	Dwarf_Addr base = 0;
	Dwarf_Addr start;
	Dwarf_Addr end;
	Dwarf_Op *operations;
	size_t count;
	struct {
		uint64_t distance;
		Dwarf_Op *operations;
		size_t count;
	} next = {.distance = UINT64_MAX};

	if (dwarf_attr(variable, DW_AT_const_value, &attribute))
		return constant_location(place, &attribute);
	if (!unit || !dwarf_attr(variable, DW_AT_location, &attribute))
		return (struct location){0};
	for (ptrdiff_t at = 0; (at = dwarf_getlocations(&attribute, at, &base, &start, &end,
							&operations, &count)) > 0;) {
		/* As for ranges, libdw does not know what those of a split unit count from. */
		uint64_t address = place->address - (base || start >= unit->base ? 0 : unit->base);

		/* An empty range of gcc's holds between two statements that share an instruction.
		 */
		if (address >= start && (address < end || address == start))
			return evaluate(place, &attribute, operations, count);
		if (start > address && start - address < next.distance)
			next = (typeof(next)){start - address, operations, count};
	}
	if (!place->is_entry || !next.count)
		return (struct location){0};

	Dwarf_Die type = type_of(variable);
	struct location later = evaluate_later(place, place->address + next.distance, &attribute,
					       next.operations, next.count);

	/* One that the function only assigns is not passed at all. A struct may be, by its address.
	 */
	return is_record(&type) || type_bytes(&type) > WORD_BYTES || is_as_passed(later.pieces)
		       ? later
		       : (struct location){0};
}
