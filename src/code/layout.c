#include "code/layout.h"

#include <string.h>
#include <unistd.h>

void layout_free(struct layout *layout)
{
	listing_free(&layout->listing);
	VEC_FREE(layout->slots);
	VEC_FREE(layout->windows);
	VEC_FREE(layout->written);
	VEC_FREE(layout->relays);
}

/* Padding of zeros is decoded as if it were traps, and any that is referred to as if it were code.
 */
const char *layout_decode(struct layout *layout)
{
	enum { X86_TRAP = 0xcc, X86_HALT = 0xf4 };
	struct listing *listing = &layout->listing;
	struct code_part whole = {layout->first_region->part.start,
				  layout->last_region->padded_end};

	if (layout->map->file->header.e_machine != EM_X86_64 || !layout->first_region->is_decoded)
		return code_map_decode(layout->map, whole, listing);
	if (!code_map_read(layout->map, whole, listing))
		return "it lies outside the file's code";
	for (const struct code_region *region = layout->first_region; region <= layout->last_region;
	     region++) {
		unsigned char *padding = listing->bytes.items + (region->part.end - whole.start);
		bool is_named = next_branch_target(layout->code->branch_targets, region->part.end,
						   region->padded_end) < region->padded_end;

		if (region->padded_end > region->part.end && *padding == 0)
			memset(padding, is_named ? X86_HALT : X86_TRAP,
			       region->padded_end - region->part.end);
	}

	const char *obstacle = decode_listing(layout->map, listing);
	size_t count = listing->code.count;

	code_map_read(layout->map, whole, listing);
	listing->code.count = count;
	return obstacle;
}

void layout_reset(struct layout *layout)
{
	size_t count = layout->listing.code.count;
	size_t size = layout->listing.bytes.count + LONG_JUMP_BYTES;

	layout->slots.count = layout->windows.count = 0;
	layout->written.count = layout->relays.count = 0;
	memset(VEC_RESERVE(layout->slots, count), 0, count * sizeof(*layout->slots.items));
	memset(VEC_RESERVE(layout->written, size), 0, size * sizeof(*layout->written.items));
	layout->slots.count = count;
	layout->written.count = size;
}

uint32_t index_at(const struct layout *layout, uint64_t address)
{
	const struct instruction *found = listing_find(&layout->listing, address);

	return found ? (uint32_t)(found - code_of(layout)) : NO_INDEX;
}

bool is_spare(const struct layout *layout, uint64_t address)
{
	if (*written_at(layout, address))
		return false;

	uint32_t index = index_around(layout, address);
	const struct window *window = window_of(layout, index);

	return window ? go_together(layout, code_of(layout)[window->first].address, address)
		      : has_flag(layout, index, SLOT_DEAD);
}

void write_branch(struct layout *layout, uint64_t address, const unsigned char *opcode,
		  size_t opcode_bytes)
{
	for (size_t i = 0; i < opcode_bytes + sizeof(int32_t); i++)
		*written_at(layout, address + i) =
			(uint16_t)(i < opcode_bytes ? BYTE_KNOWN + (size_t)opcode[i]
						    : BYTE_OF_DISTANCE + i - opcode_bytes);
}

void share_windows(struct layout *layout, uint64_t first, uint64_t last)
{
	for (uint32_t i = index_around(layout, first); i <= index_around(layout, last); i++)
		if (window_of(layout, i))
			window_of(layout, i)->is_shared = true;
}

/* One through the stack pointer would read the wrong word, once its return address is pushed. */
static bool can_move_call(const struct layout *layout, const struct instruction *call)
{
	const unsigned char *bytes = listing_bytes(&layout->listing, call->address);

	bytes += (*bytes & 0xf0) == 0x40;
	return layout->code->may_move_calls &&
	       (*bytes == 0xe8 ||
		(*bytes == 0xff && (bytes[1] & 0x38) == 0x10 &&
		 ((bytes[1] & 7) != 4 || (bytes[1] < 0xc0 && (bytes[2] & 7) != 4))));
}

static void mark_branch_targets(struct layout *layout)
{
	const struct branch_targets *branch_targets = layout->code->branch_targets;
	struct code_part part = layout->listing.part;

	for (uint64_t at = next_branch_target(branch_targets, part.start, part.end); at < part.end;
	     at = next_branch_target(branch_targets, at + 1, part.end)) {
		uint32_t index = index_around(layout, at);
		bool is_inside = code_of(layout)[index].address != at;

		layout->slots.items[index].flags |=
			SLOT_BRANCH_TARGET | (is_inside ? SLOT_FIXED : 0);
		if (is_inside && index + 1 < layout->slots.count)
			layout->slots.items[index + 1].flags |= SLOT_BRANCH_TARGET;
	}
}

static void mark_instructions(struct layout *layout)
{
	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *instruction = &code_of(layout)[i];

		if (!instruction->is_movable)
			layout->slots.items[i].flags |=
				instruction->flow == FLOW_CALL && can_move_call(layout, instruction)
					? SLOT_CALL
					: SLOT_FIXED;
		if (instruction->is_padding &&
		    int_map_get(&layout->code->noted, instruction->address))
			layout->slots.items[i].flags |= SLOT_NOTED;
		if (instruction->flow != FLOW_JUMP ||
		    !part_holds(layout->listing.part, instruction->target))
			continue;

		uint32_t index = index_around(layout, instruction->target);

		layout->slots.items[index].flags |=
			code_of(layout)[index].address == instruction->target
				? SLOT_JUMPED_TO
				: SLOT_BRANCH_TARGET | SLOT_FIXED;
	}
}

/*
 * Where a jump computes an address in the code, or uses a table that was not found, it may land on
 * any instruction that expects the same stack.
 */
static void mark_computed_targets(struct layout *layout, const struct code_region *region)
{
	const struct instruction *first =
		code_of(layout) + index_around(layout, region->part.start);
	const struct instruction *last =
		code_of(layout) + index_around(layout, region->part.end - 1);
	struct int_map rules CLEANUP_IN_PLACE(int_map_free) = {0};
	bool points_at_itself = region->has_own_address;
	bool has_computed_jump = false;

	for (const struct instruction *at = first; at <= last; at++) {
		points_at_itself |= (at->flow == FLOW_ONWARD) & (at->target > region->part.start) &
				    (at->target < region->part.end);
		has_computed_jump |= (at->flow == FLOW_SWITCH) | (at->flow == FLOW_COMPUTED_JUMP);
	}
	if (!has_computed_jump || (region->has_jump_table && !points_at_itself))
		return;
	for (const struct instruction *jump = first; jump <= last; jump++)
		if ((jump->flow == FLOW_SWITCH ||
		     (jump->flow == FLOW_COMPUTED_JUMP && !jump->target)) &&
		    (points_at_itself || jump->flow == FLOW_SWITCH ||
		     code_map_frame_at(layout->map, jump->address) == SHAPE_BUILT))
			*int_map_place(&rules, code_map_frame_rule(layout->map, jump->address)) = 1;
	for (const struct instruction *at = first; rules.count > 0 && at <= last; at++)
		if (int_map_get(&rules, code_map_frame_rule(layout->map, at->address)))
			layout->slots.items[at - code_of(layout)].flags |= SLOT_BRANCH_TARGET;
}

/* Code that nothing is seen to reach is reached somehow. */
static void mark_unreached(struct layout *layout)
{
	bool is_cut_off = false;

	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *instruction = &code_of(layout)[i];
		struct slot *slot = &layout->slots.items[i];

		if (is_cut_off && !(slot->flags & (SLOT_JUMPED_TO | SLOT_BRANCH_TARGET)))
			slot->flags |= instruction->is_padding && !(slot->flags & SLOT_NOTED)
					       ? SLOT_DEAD
					       : SLOT_BRANCH_TARGET;
		is_cut_off = (slot->flags & SLOT_DEAD) || !falls_through(instruction);
	}
}

bool is_never_patched(const struct code_map *map, uint64_t address)
{
	const struct section *home = section_at(&map->sections, address);

	return home && strcmp(home->name, ".fini") == 0;
}

void layout_read_bytes_behind(struct layout *layout)
{
	const struct elf_file *file = layout->map->file;
	struct listing *listing = &layout->listing;
	unsigned char *next = VEC_RESERVE(listing->bytes, LONG_JUMP_BYTES);
	uint64_t offset;

	for (layout->known_end = listing->part.end;
	     layout->known_end < listing->part.end + LONG_JUMP_BYTES; layout->known_end++)
		if ((region_at(layout->code->branch_targets, layout->known_end) &&
		     !is_never_patched(layout->map, layout->known_end)) ||
		    int_map_get(&layout->code->noted, layout->known_end) ||
		    !elf_file_offset(file, layout->known_end, PF_X, &offset) ||
		    pread(file->fd, next++, 1, (off_t)offset) != 1)
			break;
}

void layout_mark_slots(struct layout *layout)
{
	mark_branch_targets(layout);
	mark_instructions(layout);
	for (const struct code_region *region = layout->first_region; region <= layout->last_region;
	     region++)
		mark_computed_targets(layout, region);
	mark_unreached(layout);
}
