/* What an address of a stub stands for, by the stubs' rows. */
#pragma once

#include "core/patch_file.h"

/* What a thread at some address of a stub is doing. */
struct stub_state {
	/* The instruction of the program that it is about to run. */
	uintptr_t address;
	/* It has lowered the stack pointer for a hook. */
	bool is_in_hook;
	bool is_in_call;
};

/* `code_start` is where the rows' addresses count from, and `offset` is among the stubs. */
SHARED struct stub_state stub_state_at(const struct stub_row *rows, size_t row_count,
				       uintptr_t code_start, uint32_t offset)
{
	const struct stub_row *row = rows;

	for (size_t count = row_count; count > 1; count -= count / 2)
		if (row[count / 2].offset <= offset)
			row += count / 2;
	return (struct stub_state){code_start + row->address +
					   (row->kind == ROW_COPY ? offset - row->offset : 0),
				   row->kind == ROW_HOOK && offset > row->offset, row->is_in_call};
}
