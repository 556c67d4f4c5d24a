/* Unwind rules for a stub, which lies in no object that could have them. */
#pragma once

#include "agent/runtime/runtime.h"

/* DWARF's call frame instructions. The first three take a number in their low six bits. */
enum {
	CFA_ADVANCE = 0x40,
	CFA_SAVED_AT = 0x80,
	CFA_RESTORE = 0xc0,
	CFA_ADVANCE_BY_BYTE = 0x02,
	CFA_OFFSET = 0x0e,
};

struct stub_shape {
	/* DWARF's numbers. */
	uint8_t stack_pointer;
	uint8_t return_column;
	/* What the stub does to the stack, as call frame instructions: 16 bytes at most. */
	const uint8_t *instructions;
	size_t instruction_bytes;
};

/* Fills in the site's rules. By them, its stub returns to the end of the patch. */
void write_unwind_rules(struct patched_site *site, const unsigned char *stub,
			const struct stub_shape *shape);
