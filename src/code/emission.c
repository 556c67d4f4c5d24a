#include "code/emission.h"

#include <string.h>
#include <sys/param.h>

#include "code/windows.h"

enum { STUB_ALIGNMENT = 16, ARM64_CALL = 0x94000000 };

struct emission {
	struct patch_piece *piece;
	const struct stub_machine *machine;
	const struct layout *layout;
	/* In the order in which they run. */
	hook_requests *hooks;
	/* The copies that jumps lead to, and the places just past an entry's hooks. */
	VEC(struct label_place {
		uint64_t address;
		bool is_past_entry;
		uint32_t offset;
	}) labels;
};

const struct stub_machine *stub_machine_of(const struct elf_file *file)
{
	return file->header.e_machine == EM_X86_64 ? &x86_stubs : &arm64_stubs;
}

void patch_piece_free(struct patch_piece *piece)
{
	VEC_FREE(piece->writer.code);
	VEC_FREE(piece->writer.links);
	VEC_FREE(piece->writer.fixups);
	VEC_FREE(piece->edits);
	VEC_FREE(piece->units);
	VEC_FREE(piece->rows);
	VEC_FREE(piece->hooks);
	piece->reach = (struct code_part){0};
}

static uint32_t next_offset(const struct emission *emission)
{
	return (uint32_t)emission->piece->writer.code.count;
}

static void add_row(struct emission *emission, uint64_t address, int kind, bool is_in_call)
{
	struct patch_piece *piece = emission->piece;
	struct stub_row row = {next_offset(emission), (uint32_t)(address - piece->code_start), kind,
			       is_in_call};
	const struct stub_row *last = piece->rows.count ? VEC_LAST(piece->rows) : NULL;

	if (kind != ROW_COPY || !last || last->kind != ROW_COPY ||
	    row.offset - last->offset != row.address - last->address)
		*VEC_PUSH(piece->rows) = row;
}

static void add_label(struct emission *emission, uint64_t address, bool is_past_entry)
{
	*VEC_PUSH(emission->labels) =
		(struct label_place){address, is_past_entry, next_offset(emission)};
}

/* The last of its kind, or NO_STUB. */
static uint32_t find_label(const struct emission *emission, uint64_t address, bool is_past_entry)
{
	for (size_t i = emission->labels.count; i-- > 0;)
		if (emission->labels.items[i].address == address &&
		    emission->labels.items[i].is_past_entry == is_past_entry)
			return emission->labels.items[i].offset;
	return NO_STUB;
}

/* A relay may lie below address 0 of the file. */
static void reach(struct patch_piece *piece, uint64_t address)
{
	if (!piece->reach.end || (int64_t)address < (int64_t)piece->reach.start)
		piece->reach.start = address;
	if ((int64_t)address >= (int64_t)piece->reach.end)
		piece->reach.end = address + 1;
}

static void put_hook(struct emission *emission, const struct hook_request *request)
{
	const struct instruction *beside = &code_of(emission->layout)[request->index];
	uint64_t address = beside->address + (request->timing == RUN_AFTER ? beside->length : 0);
	struct hook_call call = {request->registers, request->place != PLACE_OWN_NO_OP,
				 request->timing == RUN_IN_CALL && !emission->machine->is_arm64};

	add_row(emission, address, ROW_HOOK, call.is_in_call);

	uint32_t link = emission->machine->put_hook(&emission->piece->writer, call);

	*VEC_PUSH(emission->piece->hooks) =
		(struct placed_hook){request->number, link, (int16_t)(address - request->address),
				     request->place, request->pushed_bytes};
}

static struct hook_request *first_hook_at(const struct emission *emission, uint32_t index)
{
	return emission->hooks->items +
	       VEC_LOWER_BOUND(hook, *emission->hooks, hook->index < index);
}

static bool is_hook_at(const struct emission *emission, const struct hook_request *hook,
		       uint32_t index, enum hook_timing timing)
{
	return hook <= VEC_LAST(*emission->hooks) && hook->index == index && hook->timing == timing;
}

static void put_callee_jump(struct emission *emission, const struct instruction *call)
{
	add_row(emission, call->address, ROW_JUMP, !emission->machine->is_arm64);
	emission->machine->put_callee_jump(
		&emission->piece->writer, call,
		listing_bytes(&emission->layout->listing, call->address));
}

/* Returns the hooks that are left. */
static struct hook_request *put_instruction(struct emission *emission, uint32_t index,
					    struct hook_request *hook)
{
	const struct stub_machine *machine = emission->machine;
	struct stub_writer *writer = &emission->piece->writer;
	const struct instruction *instruction = &code_of(emission->layout)[index];
	const unsigned char *bytes =
		listing_bytes(&emission->layout->listing, instruction->address);
	bool is_copied = instruction->flow != FLOW_JUMP && instruction->flow != FLOW_CALL;
	int link_kind = LINK_TO_CODE;
	uint32_t begun = 0;

	for (; is_hook_at(emission, hook, index, RUN_BEFORE) && hook->place < PLACE_EXIT; hook++) {
		put_hook(emission, hook);
		if (hook->place == PLACE_ENTRY)
			add_label(emission, instruction->address, true);
	}
	if (instruction->condition) {
		add_row(emission, instruction->address, ROW_JUMP, false);
		begun = machine->put_if(writer, instruction, bytes);
	}
	for (; is_hook_at(emission, hook, index, RUN_BEFORE); hook++) {
		if (hook->place == PLACE_LOOP)
			link_kind = LINK_PAST_ENTRY;
		else
			put_hook(emission, hook);
	}
	add_row(emission, instruction->address,
		is_copied && !machine->is_arm64 ? ROW_COPY : ROW_JUMP, false);
	if (instruction->flow == FLOW_CALL) {
		x86_put_return_address(writer, instruction->address + instruction->length);
		put_callee_jump(emission, instruction);
	} else if (!is_copied) {
		put_jump(writer, machine, instruction->target, link_kind);
	} else if (!instruction->is_padding) {
		machine->put_copy(writer, instruction, bytes);
	}
	if (instruction->condition)
		machine->end_if(writer, begun);
	for (; is_hook_at(emission, hook, index, RUN_AFTER); hook++)
		put_hook(emission, hook);
	return hook;
}

static struct code_edit *add_edit(struct emission *emission, uint64_t address, size_t size,
				  size_t checked_bytes)
{
	static const unsigned char unused_relay[LONG_JUMP_BYTES];
	const struct listing *listing = &emission->layout->listing;
	const unsigned char *bytes = address - listing->part.start <= listing->bytes.count
					     ? listing_bytes(listing, address)
					     : unused_relay;
	struct code_edit *edit = VEC_PUSH(emission->piece->edits);

	checked_bytes = MAX(checked_bytes, size);
	*edit = (struct code_edit){address,
				   checksum_of_code(bytes, checked_bytes),
				   NO_STUB,
				   (uint16_t)checked_bytes,
				   bytes == unused_relay ? EDIT_RELAY : EDIT_SHARED,
				   .size = (uint8_t)size};
	memcpy(edit->before, bytes, size);
	reach(emission->piece, address);
	return edit;
}

/* An edit of `size` bytes, as the layout has them, for a branch whose distance ends at `end`. */
static struct code_edit *add_branch(struct emission *emission, uint64_t address, size_t size,
				    uint64_t end, size_t checked_bytes, uint32_t stub)
{
	const struct layout *layout = emission->layout;

	VEC_FOR (relay, layout->relays) {
		if (relay->distance_at + sizeof(int32_t) != end)
			continue;

		struct code_edit *jump =
			add_edit(emission, end + (uint64_t)relay->distance, LONG_JUMP_BYTES, 0);

		*jump->after = X86_LONG_JUMP;
		jump->stub = TAKE_LEAVING(stub, NO_STUB);
	}

	struct code_edit *edit = add_edit(emission, address, size, checked_bytes);

	edit->stub = stub;
	for (size_t i = 0; i < size; i++)
		if (*written_at(layout, address + i) >= BYTE_KNOWN)
			edit->after[i] = (uint8_t)*written_at(layout, address + i);
	return edit;
}

static bool is_own_no_op(const struct emission *emission, const struct window *window)
{
	const struct hook_request *hook = first_hook_at(emission, window->first);
	const struct hook_request *end = first_hook_at(emission, window->first + 1);

	if (window->is_shared || window->first != window->last || hook == end ||
	    window->patch_bytes != emission->machine->jump_bytes)
		return false;
	while (hook < end && hook->place == PLACE_OWN_NO_OP && hook->timing == RUN_BEFORE &&
	       hook->address == code_of(emission->layout)[window->first].address)
		hook++;
	return hook == end;
}

static void add_patch_jump(struct emission *emission, const struct window *window, uint32_t stub)
{
	const struct stub_machine *machine = emission->machine;
	const struct instruction *last = &code_of(emission->layout)[window->last];
	uint64_t start = code_of(emission->layout)[window->first].address;
	uint64_t end = last->address + last->length;
	uint64_t jump = window->island ?: start + window->prefix_bytes;
	uint64_t jump_end = jump + machine->jump_bytes;

	if (window->island)
		add_branch(emission, jump, LONG_JUMP_BYTES, jump_end, 0,
			   TAKE_LEAVING(stub, NO_STUB));
	if (window->is_pun && jump_end > start + window->patch_bytes)
		add_edit(emission, start + window->patch_bytes, 0,
			 jump_end - start - window->patch_bytes)
			->kind = EDIT_NONE;

	bool has_distance = window->patch_bytes && !window->island;
	struct code_edit *patch_jump =
		add_branch(emission, start, window->patch_bytes, has_distance ? jump_end : 0,
			   end - start, has_distance ? stub : NO_STUB);

	if (machine->is_arm64)
		memcpy(patch_jump->after, machine->jump, machine->jump_bytes);
	if (!window->is_shared)
		patch_jump->kind = is_own_no_op(emission, window) ? EDIT_NO_OP : EDIT_ALONE;
}

static void put_window(struct emission *emission, const struct window *window)
{
	static const unsigned char zeros[STUB_ALIGNMENT];
	struct stub_writer *writer = &emission->piece->writer;
	const struct instruction *code = code_of(emission->layout);
	const struct instruction *last = &code[window->last];
	struct hook_request *hook = first_hook_at(emission, window->first);

	put_code(writer, zeros, -writer->code.count % STUB_ALIGNMENT);

	uint32_t stub = next_offset(emission);

	for (uint32_t index = window->first; index <= window->last; index++) {
		if (has_flag(emission->layout, index, SLOT_JUMPED_TO))
			add_label(emission, code[index].address, false);
		hook = put_instruction(emission, index, hook);
	}
	if (falls_through(last) && last->flow != FLOW_CALL) {
		add_row(emission, last->address + last->length, ROW_JUMP, false);
		put_jump(writer, emission->machine, last->address + last->length, LINK_TO_CODE);
	}
	add_patch_jump(emission, window, stub);
}

static struct hook_request *aim_call(struct emission *emission, struct hook_request *hook)
{
	uint32_t index = hook->index;
	const struct instruction *call = &code_of(emission->layout)[index];
	struct code_edit *edit = add_branch(emission, call->address, call->length,
					    call->address + call->length, 0, next_offset(emission));

	if (emission->machine->is_arm64)
		memcpy(edit->after, &(uint32_t){ARM64_CALL}, sizeof(uint32_t));
	for (; is_hook_at(emission, hook, index, RUN_IN_CALL); hook++)
		put_hook(emission, hook);
	put_callee_jump(emission, call);
	return hook;
}

static void aim_jumps_at_hidden_code(struct emission *emission)
{
	const struct layout *layout = emission->layout;

	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *jump = &code_of(layout)[i];

		if (!window_of(layout, i) && hidden_target_of(layout, i) != NO_INDEX)
			add_branch(emission, jump->address + jump->distance_at, sizeof(int32_t),
				   jump->address + jump->length, 0,
				   find_label(emission, jump->target, false));
	}
}

/* A unit's jumps lead to its own stubs or to the code, so that it can be replaced alone. */
static void end_unit(struct emission *emission)
{
	struct stub_writer *writer = &emission->piece->writer;

	VEC_FOR (link, writer->links) {
		uint32_t label =
			link->kind == LINK_TO_DATA
				? NO_STUB
				: find_label(emission, link->target, link->kind == LINK_PAST_ENTRY);

		aim_jump(emission->machine->is_arm64, writer->code.items + link->at, link->at,
			 label == NO_STUB ? link->target : label);
		if (label != NO_STUB)
			continue;
		*VEC_PUSH(writer->fixups) = link->at;
		reach(emission->piece, link->target);
	}
	writer->links.count = emission->labels.count = 0;
}

static void begin_unit(struct patch_piece *piece, struct code_part code)
{
	*VEC_PUSH(piece->units) = (struct patch_unit){(uint32_t)(code.start - piece->code_start),
						      (uint32_t)(code.end - piece->code_start),
						      (uint32_t)piece->edits.count,
						      .first_hook = (uint32_t)piece->hooks.count};
}

int compare_requests(const void *left, const void *right)
{
	const struct hook_request *a = left;
	const struct hook_request *b = right;

	if (a->address != b->address)
		return COMPARE(a->address, b->address);
	if ((a->place >= PLACE_EXIT) != (b->place >= PLACE_EXIT))
		return COMPARE(a->place, b->place);
	return COMPARE(a->number, b->number);
}

static int compare_by_turn(const void *left, const void *right)
{
	const struct hook_request *a = left;
	const struct hook_request *b = right;

	if (a->index != b->index)
		return COMPARE(a->index, b->index);
	return a->timing != b->timing ? COMPARE(a->timing, b->timing) : compare_requests(a, b);
}

void emit_layout(struct patch_piece *piece, const struct layout *layout, hook_requests *hooks)
{
	struct emission emission = {piece, stub_machine_of(layout->map->file), layout,
				    .hooks = hooks};
	bool hides_targets = false;

	VEC_SORT(*hooks, compare_by_turn);
	VEC_FOR (window, layout->windows) {
		if (!is_own_no_op(&emission, window))
			continue;
		begin_unit(piece, layout->listing.part);
		put_window(&emission, window);
		end_unit(&emission);
	}
	begin_unit(piece, layout->listing.part);
	VEC_FOR (window, layout->windows) {
		if (!is_own_no_op(&emission, window))
			put_window(&emission, window);
		hides_targets |= window->is_shared;
	}
	for (struct hook_request *hook = hooks->items; hook <= VEC_LAST(*hooks);)
		hook = hook->timing == RUN_IN_CALL ? aim_call(&emission, hook) : hook + 1;
	if (hides_targets)
		aim_jumps_at_hidden_code(&emission);
	end_unit(&emission);
	piece->units.count -= VEC_LAST(piece->units)->first_edit == piece->edits.count;
	VEC_FREE(emission.labels);
}
