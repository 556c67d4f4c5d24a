#include "agent/runtime/unwind_rules.h"

#include "agent/machine/stub.h"
#include "agent/runtime/text.h"

enum {
	CFA_DEFINE = 0x0c,
	CFA_OFFSET = 0x0e,
	CFA_VALUE_EXPRESSION = 0x16,
	CFA_SAVED_AT = 0x80,
	OP_CONST8U = 0x0e,
	ENCODING_RELATIVE_4 = 0x1b,
	ENCODING_OMITTED = 0xff,
	/* -8, as a signed LEB128. */
	DATA_ALIGNMENT = 0x78,
};

/*
 * libgcc tells frames apart by their stack pointers, and aborts a throw if two look the same. On
 * arm64 a function may have its caller's, unless the frame before it is marked as a signal's.
 */
#ifdef __aarch64__
#define AUGMENTATION 'S', 0
#else
#define AUGMENTATION 0
#endif

const struct area_entry *area_at(const struct directory *directory, uintptr_t address)
{
	FOR_EACH_AREA (area, directory)
		if (address - area->start < area->stub_bytes && area_may_run(area))
			return area;
	return NULL;
}

struct stub_state state_in_area(const struct area_entry *area, uintptr_t address)
{
	const struct patch_file *file = (const void *)area->tables;

	return stub_state_at(patch_parts_of(file).rows, file->row_count,
			     area->bias + file->code_start, (uint32_t)(address - area->start));
}

void write_unwind_rules(struct unwind_rules *rules, uintptr_t address, struct stub_state state)
{
	unsigned pushed =
		state.is_in_hook ? HOOK_FRAME_BYTES : state.is_in_call * sizeof(uintptr_t);
	const uint8_t saves_link_register[] = {CFA_SAVED_AT | ARM64_X30, 1};

	*rules = (struct unwind_rules){
		.header = {1, ENCODING_RELATIVE_4, ENCODING_OMITTED, ENCODING_OMITTED},
		.frames_distance = sizeof(rules->frames_distance),
		/* The version, the augmentation, and the alignment of code come first. */
		.common = {sizeof(rules->common) - sizeof(uint32_t),
			   0,
			   {1, AUGMENTATION, 1, DATA_ALIGNMENT, DWARF_RETURN_COLUMN, CFA_DEFINE,
			    DWARF_STACK_POINTER, 0}},
		.own = {.length = sizeof(rules->own) - sizeof(uint32_t),
			.common_distance = sizeof(rules->common) + sizeof(uint32_t),
			.start = address,
			.size = 1,
			.return_rule = {CFA_VALUE_EXPRESSION, DWARF_RETURN_COLUMN,
					1 + sizeof(uint64_t), OP_CONST8U},
			/* An unwinder looks one byte before it. */
			.return_address = state.address + 1,
			.instructions = {CFA_OFFSET, 0x80 | (pushed & 0x7f), pushed >> 7}},
	};
	if (IS_ARM64 && state.is_in_hook)
		put_bytes(rules->own.instructions + 3, saves_link_register,
			  sizeof(saves_link_register));
}
