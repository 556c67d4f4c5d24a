/* Writes the stubs and the edits of what was laid out. */
#pragma once

#include "code/layout.h"
#include "code/stub_writer.h"

/* A hook that a stub calls. */
struct placed_hook {
	/* That of its request. */
	uint32_t number;
	/* For link_hook. */
	uint32_t link;
	/* From the address that was asked for to that before which it runs. */
	int16_t distance;
	uint8_t place;
	uint8_t pushed_bytes;
};

/* Some of a file's patches, as if they came first. All zeros but for `code_start` is an empty one.
 */
struct patch_piece {
	uint64_t code_start;
	struct stub_writer writer;
	VEC(struct code_edit) edits;
	/* Their `first_hook` is an index of `hooks`. */
	VEC(struct patch_unit) units;
	VEC(struct stub_row) rows;
	VEC(struct placed_hook) hooks;
	/* Of all the addresses that it changes or leads to. */
	struct code_part reach;
};

const struct stub_machine *stub_machine_of(const struct elf_file *file);
/* It sorts the hooks anew. */
void emit_layout(struct patch_piece *piece, const struct layout *layout, hook_requests *hooks);
/* Leaves it empty. */
void patch_piece_free(struct patch_piece *piece);

/* By address, and there in the order in which they run. */
int compare_requests(const void *left, const void *right);
