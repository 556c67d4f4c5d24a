#include "agent/runtime/unwind_rules.h"

#include "agent/machine/stub.h"
#include "agent/runtime/text.h"

enum {
	CFA_DEFINE = 0x0c,
	CFA_VALUE_EXPRESSION = 0x16,
	OP_CONST8U = 0x0e,
	ENCODING_RELATIVE_4 = 0x1b,
	ENCODING_OMITTED = 0xff,
	/* -8, as a signed LEB128. */
	DATA_ALIGNMENT = 0x78,
};

/* An .eh_frame_hdr with no search table, and then the .eh_frame that it points to. */
struct __attribute__((packed)) rules {
	uint8_t header[4];
	int32_t frames_distance;
	struct __attribute__((packed)) {
		uint32_t length;
		uint32_t zero;
		uint8_t fields[8];
	} common;
	struct __attribute__((packed)) {
		uint32_t length;
		uint32_t common_distance;
		uint64_t start;
		uint64_t size;
		uint8_t return_rule[4];
		uint64_t return_address;
		uint8_t instructions[16 + 4];
	} own;
	uint32_t end;
};

_Static_assert(sizeof(struct rules) <= UNWIND_RULE_WORDS * sizeof(uint32_t), "room in the site");

void write_unwind_rules(struct patched_site *site, const unsigned char *stub,
			const struct stub_shape *shape)
{
	struct rules rules = {
		.header = {1, ENCODING_RELATIVE_4, ENCODING_OMITTED, ENCODING_OMITTED},
		.frames_distance = sizeof(rules.frames_distance),
		/* The version, an empty augmentation, and the alignment of code come first. */
		.common = {sizeof(rules.common) - sizeof(uint32_t),
			   0,
			   {1, 0, 1, DATA_ALIGNMENT, shape->return_column, CFA_DEFINE,
			    shape->stack_pointer, 0}},
		.own = {.length = sizeof(rules.own) - sizeof(uint32_t),
			.common_distance = sizeof(rules.common) + sizeof(uint32_t),
			.start = (uintptr_t)stub,
			.size = STUB_BYTES,
			.return_rule = {CFA_VALUE_EXPRESSION, shape->return_column,
					1 + sizeof(uint64_t), OP_CONST8U},
			.return_address = (uintptr_t)site->address + PATCH_BYTES},
	};

	put_bytes(rules.own.instructions, shape->instructions, shape->instruction_bytes);
	put_bytes(site->unwind_rules, &rules, sizeof(rules));
}
