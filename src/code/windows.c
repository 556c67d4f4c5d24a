/*
 * A window is a run of instructions that move to a stub, so that hooks can run among them. Its
 * first bytes become a patch jump: a jump to that stub, which ends by jumping back behind the
 * window.
 *
 * That is safe if nothing can arrive at a byte that was overwritten, other than the first:
 *
 * - No window has a branch target (branch_targets.c) past its start. The layout's own jumps may
 * land inside one, and are then sent to the stub's copy of their target.
 * - A system call never moves, and a call moves only as the last of a window, with its true return
 *   address. So no thread waits in a window, and no stack ever holds an address in a stub.
 * - Whoever patches running code first moves the threads and the signal frames that stand inside.
 *
 * On arm64 every window is one instruction. On x86-64 a patch jump takes five bytes, and where
 * those are not to be had, these are tried in turn:
 *
 * 1. The hook runs a little later, or inside a call that is aimed at the stub.
 * 2. A patch jump of two bytes jumps to an island: five spare bytes nearby, in padding or in a
 * window.
 * 3. Jump targets, others' no-ops and a last call are moved too.
 * 4. The patch jump overlaps the bytes behind it: see puns.c.
 */
#include "code/windows.h"

#include <string.h>
#include <sys/param.h>

#include "code/puns.h"

enum {
	/* How far a window is grown to take in a hook, before a new one is tried. */
	CHEAP_GROWTH = 4,
	MAX_GROWTH = 16,
};

const char NO_ROOM[] = "there is no room for a jump between the places that other jumps land on";

enum { HIDES_TARGETS = 1, COVERS_NOTED = 2, MOVES_CALL = 4, ANY_WAY = 7 };

/* What a window may do. A list goes from the safest and cheapest, and ends with no patch jump. */
struct liberty {
	uint8_t patch_bytes;
	uint8_t ways;
};

static const struct liberty plain_long_jump = {LONG_JUMP_BYTES, 0};
static const struct liberty plain_short_jump = {SHORT_JUMP_BYTES, 0};

static const struct liberty careful_first[] = {
	{LONG_JUMP_BYTES, 0},
	{SHORT_JUMP_BYTES, 0},
	{LONG_JUMP_BYTES, HIDES_TARGETS},
	{SHORT_JUMP_BYTES, HIDES_TARGETS},
	{LONG_JUMP_BYTES, COVERS_NOTED},
	{SHORT_JUMP_BYTES, COVERS_NOTED},
	{LONG_JUMP_BYTES, HIDES_TARGETS | COVERS_NOTED},
	{SHORT_JUMP_BYTES, HIDES_TARGETS | COVERS_NOTED},
	{0},
};

/* For a second try, where a short patch jump found no island. */
static const struct liberty long_jumps_first[] = {
	{LONG_JUMP_BYTES, 0},
	{LONG_JUMP_BYTES, HIDES_TARGETS},
	{LONG_JUMP_BYTES, COVERS_NOTED},
	{LONG_JUMP_BYTES, HIDES_TARGETS | COVERS_NOTED},
	{LONG_JUMP_BYTES, MOVES_CALL},
	{SHORT_JUMP_BYTES, 0},
	{SHORT_JUMP_BYTES, HIDES_TARGETS},
	{SHORT_JUMP_BYTES, COVERS_NOTED},
	{SHORT_JUMP_BYTES, ANY_WAY},
	{0},
};

/* Hidden targets come last here, since the jumps to them may have no room either. */
static const struct liberty with_puns[] = {
	{LONG_JUMP_BYTES, 0},		{LONG_JUMP_BYTES, COVERS_NOTED | MOVES_CALL},
	{SHORT_JUMP_BYTES, 0},		{SHORT_JUMP_BYTES, COVERS_NOTED | MOVES_CALL},
	{PUN_JUMP_BYTES, COVERS_NOTED}, {0},
};

static bool can_move(const struct layout *layout, uint32_t index, struct liberty liberty)
{
	return !window_of(layout, index) &&
	       !has_flag(layout, index,
			 SLOT_FIXED | SLOT_DEAD | (liberty.ways & COVERS_NOTED ? 0 : SLOT_NOTED) |
				 (liberty.ways & MOVES_CALL ? 0 : SLOT_CALL));
}

/* Whether it may follow another instruction in a window. */
static bool can_hide(const struct layout *layout, uint32_t index, struct liberty liberty)
{
	return index > 0 && code_of(layout)[index - 1].flow != FLOW_CALL &&
	       !has_flag(layout, index,
			 SLOT_BRANCH_TARGET | (liberty.ways & HIDES_TARGETS ? 0 : SLOT_JUMPED_TO));
}

/* The bytes of a window, and of free padding behind it. */
static size_t room_of(const struct layout *layout, uint32_t first, uint32_t last)
{
	uint64_t start = code_of(layout)[first].address;
	uint64_t end = code_of(layout)[last].address + code_of(layout)[last].length;

	for (uint32_t i = last + 1; i < layout->slots.count && has_flag(layout, i, SLOT_DEAD);
	     i++) {
		for (size_t left = code_of(layout)[i].length; left > 0; left--, end++)
			if (*written_at(layout, end) || end - start >= 2 * LONG_JUMP_BYTES)
				return end - start;
	}
	return end - start;
}

static void claim(struct layout *layout, struct window *window, uint32_t first, uint32_t last)
{
	for (uint32_t i = first; i <= last; i++) {
		layout->slots.items[i].window = (uint32_t)(window - layout->windows.items) + 1;
		if (i > window->first || !window->patch_bytes)
			layout->slots.items[i].flags |= SLOT_HIDDEN;
	}
	window->last = last;
}

static struct window *add_window(struct layout *layout, uint32_t first, uint32_t last,
				 uint8_t patch_bytes)
{
	struct window *window = VEC_PUSH(layout->windows);
	uint64_t patch_jump = code_of(layout)[first].address;

	*window = (struct window){.first = first, .patch_bytes = patch_bytes};
	claim(layout, window, first, last);
	if (patch_bytes == LONG_JUMP_BYTES)
		write_branch(layout, patch_jump, (const unsigned char[]){X86_LONG_JUMP}, 1);
	for (size_t i = 0; patch_bytes != LONG_JUMP_BYTES && i < patch_bytes; i++)
		*written_at(layout, patch_jump + i) = BYTE_KNOWN + X86_SHORT_JUMP;
	return window;
}

/* Grows the window before it, by `most` instructions at most. */
static bool grow_to(struct layout *layout, uint32_t index, uint32_t most, struct liberty liberty)
{
	uint32_t first = index + 1;

	while (first > 1 && index + 1 - first < most && can_move(layout, first - 1, liberty) &&
	       can_hide(layout, first - 1, liberty))
		first--;
	if (first > index || !window_of(layout, first - 1) ||
	    (has_flag(layout, first - 1, SLOT_NOTED) && !(liberty.ways & COVERS_NOTED)))
		return false;
	claim(layout, window_of(layout, first - 1), first, index);
	return true;
}

/* The end of the shortest window from `first` that takes in `index` and has the room, or NO_INDEX.
 */
static uint32_t find_last(const struct layout *layout, uint32_t first, uint32_t index, size_t room,
			  struct liberty liberty)
{
	uint32_t last = index;

	while (room_of(layout, first, last) < room)
		if (++last == layout->slots.count || !can_move(layout, last, liberty) ||
		    !can_hide(layout, last, liberty))
			return NO_INDEX;
	return last;
}

struct window *add_filler(struct layout *layout, uint32_t first, uint8_t room)
{
	const struct liberty liberty = {room, MOVES_CALL};
	uint32_t last = first != NO_INDEX && can_move(layout, first, liberty)
				? find_last(layout, first, first, room, liberty)
				: NO_INDEX;

	if (last == NO_INDEX)
		return NULL;
	for (size_t i = 0; i < room; i++)
		if (*written_at(layout, code_of(layout)[first].address + i))
			return NULL;
	return add_window(layout, first, last, room == LONG_JUMP_BYTES ? room : PUN_JUMP_BYTES);
}

/* Where a short patch jump's island may begin. */
struct island_wish {
	struct code_part reach;
	uint64_t frame_rule;
	uint64_t patch_jump;
};

/* A signal handler that unwinds from an island must find the patch jump's stack there, or no rule.
 */
static bool suits(const struct layout *layout, struct island_wish wish, uint64_t island)
{
	return part_holds(wish.reach, island) && go_together(layout, wish.patch_jump, island) &&
	       go_together(layout, wish.patch_jump, island + LONG_JUMP_BYTES - 1) &&
	       (code_map_frame_rule(layout->map, island) ?: wish.frame_rule) == wish.frame_rule;
}

static uint64_t take_spare_bytes(struct layout *layout, struct island_wish wish)
{
	struct code_part whole = layout->listing.part;
	size_t run = 0;

	for (uint64_t at = MAX(wish.reach.start, whole.start);
	     at < MIN(wish.reach.end + LONG_JUMP_BYTES - 1, whole.end); at++) {
		uint64_t island = at + 1 - LONG_JUMP_BYTES;

		run = is_spare(layout, at) ? run + 1 : 0;
		if (run < LONG_JUMP_BYTES || !suits(layout, wish, island))
			continue;
		write_branch(layout, island, (const unsigned char[]){X86_LONG_JUMP}, 1);
		share_windows(layout, island, at);
		return island;
	}
	return 0;
}

/* Moves instructions for no other reason than to free their bytes. */
static bool carve(struct layout *layout, struct island_wish wish)
{
	const struct liberty liberty = plain_long_jump;
	uint64_t lowest = MAX(wish.reach.start - LONG_JUMP_BYTES, layout->listing.part.start);

	for (uint32_t i = index_around(layout, lowest);
	     i < layout->slots.count && code_of(layout)[i].address < wish.reach.end; i++) {
		uint64_t address = code_of(layout)[i].address;

		if (address < lowest || !can_move(layout, i, liberty) ||
		    !go_together(layout, wish.patch_jump, address))
			continue;
		if (i > 0 && window_of(layout, i - 1) && suits(layout, wish, address) &&
		    grow_to(layout, i, 1, liberty))
			return true;

		uint32_t last = find_last(layout, i, i, 2 * LONG_JUMP_BYTES, liberty);

		if (last != NO_INDEX && suits(layout, wish, address + LONG_JUMP_BYTES))
			return add_window(layout, i, last, LONG_JUMP_BYTES);
	}
	return false;
}

static bool find_island(struct layout *layout, size_t number)
{
	uint64_t patch_jump = code_of(layout)[layout->windows.items[number].first].address;
	struct island_wish wish = {{patch_jump + SHORT_JUMP_BYTES + INT8_MIN,
				    patch_jump + SHORT_JUMP_BYTES + INT8_MAX + 1},
				   code_map_frame_rule(layout->map, patch_jump),
				   patch_jump};
	uint64_t island = take_spare_bytes(layout, wish);

	while (!island && carve(layout, wish))
		island = take_spare_bytes(layout, wish);
	layout->windows.items[number].island = island;
	if (island)
		*written_at(layout, patch_jump + 1) =
			BYTE_KNOWN + (uint8_t)(island - patch_jump - SHORT_JUMP_BYTES);
	return island;
}

static bool can_aim_jump(const struct layout *layout, const struct instruction *jump)
{
	return jump->length - jump->distance_at == sizeof(int32_t) &&
	       go_together(layout, jump->address, jump->address + jump->length - 1);
}

static bool needs_patch_jump(const struct layout *layout, uint32_t index)
{
	return index == 0 || has_flag(layout, index, SLOT_BRANCH_TARGET) ||
	       (falls_through(&code_of(layout)[index - 1]) &&
		!has_flag(layout, index - 1, SLOT_DEAD));
}

/* A short patch jump may still find no island. That shows later, and fails the whole layout. */
static bool try_to_cover(struct layout *layout, uint32_t index, struct liberty liberty)
{
	if (window_of(layout, index) || grow_to(layout, index, CHEAP_GROWTH, liberty))
		return true;
	for (uint32_t first = index; can_move(layout, first, liberty); first--) {
		if ((liberty.ways & HIDES_TARGETS) && !needs_patch_jump(layout, first))
			return add_window(layout, first, index, 0);

		uint32_t last = find_last(layout, first, index, liberty.patch_bytes, liberty);
		uint64_t patch_jump = code_of(layout)[first].address;

		if (last != NO_INDEX &&
		    go_together(layout, patch_jump, patch_jump + liberty.patch_bytes - 1))
			return add_window(layout, first, last, liberty.patch_bytes);
		if (!can_hide(layout, first, liberty))
			break;
	}
	return grow_to(layout, index, MAX_GROWTH, liberty);
}

static bool is_target(const struct layout *layout, uint32_t index)
{
	return has_flag(layout, index, SLOT_BRANCH_TARGET | SLOT_JUMPED_TO);
}

/* How far a push, or a sub of a small number, lowers the stack pointer. 0 for any other. */
static unsigned bytes_pushed_by(const struct layout *layout, uint32_t index)
{
	const struct instruction *instruction = &code_of(layout)[index];
	const unsigned char *bytes = listing_bytes(&layout->listing, instruction->address);
	unsigned last = bytes[instruction->length - 1];

	if (instruction->length == 4 && memcmp(bytes, "\x48\x83\xec", 3) == 0)
		return last <= INT8_MAX ? last : 0;
	return (last & 0xf8) == 0x50 && (instruction->length == 1 ||
					 (instruction->length == 2 && bytes[0] == 0x41))
		       ? sizeof(uint64_t)
		       : 0;
}

static bool settle(struct hook_request *hook, uint32_t index, enum hook_timing timing,
		   unsigned pushed_bytes)
{
	hook->index = index;
	hook->timing = timing;
	hook->pushed_bytes = (uint8_t)pushed_bytes;
	return true;
}

/* The call keeps its length, and so its return address. A longer one gets an idle prefix. */
static bool try_in_call(struct layout *layout, struct hook_request *hook, uint32_t index,
			unsigned pushed_bytes)
{
	const struct instruction *call = &code_of(layout)[index];
	size_t opcode_bytes = call->length - sizeof(int32_t);

	if (call->flow != FLOW_CALL || !call->target || call->length > LONG_JUMP_BYTES + 1 ||
	    call->distance_at != opcode_bytes || window_of(layout, index) ||
	    !go_together(layout, call->address, call->address + call->length - 1))
		return false;
	layout->slots.items[index].flags |= SLOT_FIXED;
	write_branch(layout, call->address, (const unsigned char *)"\x67\xe8" + 2 - opcode_bytes,
		     opcode_bytes);
	return settle(hook, index, RUN_IN_CALL, pushed_bytes);
}

static bool sets_frame_pointer(const struct layout *layout, uint32_t index)
{
	const struct instruction *instruction = &code_of(layout)[index];

	return instruction->length == 3 &&
	       memcmp(listing_bytes(&layout->listing, instruction->address), "\x48\x89\xe5", 3) ==
		       0;
}

/* No-ops change nothing, and a prologue no argument, so a hook may as well run behind them. */
static bool try_later(struct layout *layout, struct hook_request *hook, uint32_t index,
		      struct liberty liberty)
{
	bool is_entry = hook->place == PLACE_ENTRY;

	for (unsigned pushed_bytes = 0; pushed_bytes <= INT8_MAX;) {
		const struct instruction *passed = &code_of(layout)[index];

		if (is_entry && bytes_pushed_by(layout, index))
			pushed_bytes += bytes_pushed_by(layout, index);
		else if (!(passed->is_padding && falls_through(passed)) &&
			 !(is_entry && sets_frame_pointer(layout, index)) && !passed->is_marker)
			return false;
		if (++index == layout->slots.count || is_target(layout, index))
			return false;
		if (try_in_call(layout, hook, index, pushed_bytes))
			return true;
		if (try_to_cover(layout, index, liberty))
			return settle(hook, index, RUN_BEFORE, pushed_bytes);
	}
	return false;
}

/* Behind the instruction before it, if there is no other way to get here. */
static bool try_earlier(struct layout *layout, struct hook_request *hook, uint32_t index,
			struct liberty liberty)
{
	do {
		if (index == 0 || is_target(layout, index))
			return false;
	} while (has_flag(layout, --index, SLOT_NOTED));
	return code_of(layout)[index].flow != FLOW_CALL && try_to_cover(layout, index, liberty) &&
	       settle(hook, index, RUN_AFTER, 0);
}

static bool try_to_place(struct layout *layout, struct hook_request *hook, struct liberty liberty,
			 bool has_loops)
{
	uint32_t index = index_at(layout, hook->address);

	if (hook->place == PLACE_BEHIND)
		return code_of(layout)[index].flow != FLOW_CALL &&
		       try_to_cover(layout, index, liberty) && settle(hook, index, RUN_AFTER, 0);

	/* A loop back to the entry could not pass by a hook that lies elsewhere. */
	bool may_shift = hook->place == PLACE_ENTRY ? !has_loops : hook->place < PLACE_EXIT;

	if (may_shift && try_in_call(layout, hook, index, 0))
		return true;
	if (try_to_cover(layout, index, liberty))
		return settle(hook, index, RUN_BEFORE, 0);
	return may_shift &&
	       (try_later(layout, hook, index, liberty) ||
		(hook->place != PLACE_ENTRY && try_earlier(layout, hook, index, liberty)));
}

uint32_t hidden_target_of(const struct layout *layout, uint32_t index)
{
	const struct instruction *jump = &code_of(layout)[index];
	uint32_t target = jump->flow == FLOW_JUMP ? index_at(layout, jump->target) : NO_INDEX;

	return target != NO_INDEX && has_flag(layout, target, SLOT_HIDDEN) ? target : NO_INDEX;
}

/* A long jump is aimed anew where it lies. A short one must move. */
static bool redirect_jumps(struct layout *layout, uint32_t *failed_index)
{
	for (uint32_t i = 0; i < layout->slots.count; i++) {
		uint32_t index = hidden_target_of(layout, i);

		if (index == NO_INDEX)
			continue;
		window_of(layout, index)->is_shared = true;
		*failed_index = index;
		if (!can_aim_jump(layout, &code_of(layout)[i]) &&
		    !try_to_cover(layout, i, plain_long_jump) &&
		    !try_to_cover(layout, i, plain_short_jump))
			return false;
	}
	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *jump = &code_of(layout)[i];

		if (hidden_target_of(layout, i) == NO_INDEX)
			continue;
		if (window_of(layout, i)) {
			window_of(layout, i)->is_shared = true;
			continue;
		}
		layout->slots.items[i].flags |= SLOT_FIXED;
		write_branch(layout, jump->address, listing_bytes(&layout->listing, jump->address),
			     jump->distance_at);
	}
	return true;
}

static struct hook_request *hook_nearest(struct hook_request *hooks, size_t count, uint32_t index)
{
	struct hook_request *nearest = hooks;

	for (struct hook_request *hook = hooks; hook < hooks + count; hook++)
		if (labs((long)hook->index - index) < labs((long)nearest->index - index))
			nearest = hook;
	return nearest;
}

/* A window that is only our no-op can be patched under running threads, and shared with others. */
static void keep_apart(struct layout *layout, struct hook_request *hook)
{
	uint32_t index = index_at(layout, hook->address);

	if (!code_of(layout)[index].is_padding ||
	    code_of(layout)[index].length != LONG_JUMP_BYTES || has_flag(layout, index, SLOT_FIXED))
		return;
	if (!window_of(layout, index))
		add_window(layout, index, index, LONG_JUMP_BYTES);
	settle(hook, index, RUN_BEFORE, 0);
}

/* Returns the index near which that failed, or NO_INDEX. */
static uint32_t write_patch_jumps(struct layout *layout, bool hides_targets, bool may_pun)
{
	uint32_t failed_index = 0;

	if (hides_targets && !redirect_jumps(layout, &failed_index))
		return failed_index;
	for (size_t i = 0; i < layout->windows.count; i++) {
		uint8_t patch_bytes = layout->windows.items[i].patch_bytes;
		bool is_pun = patch_bytes == PUN_JUMP_BYTES ||
			      (patch_bytes == SHORT_JUMP_BYTES && !find_island(layout, i));

		if (is_pun && !may_pun)
			return layout->windows.items[i].first;
		layout->windows.items[i].is_pun = is_pun;
	}
	return may_pun ? solve_puns(layout) : NO_INDEX;
}

/* Returns a hook that has no place, or NULL. */
static struct hook_request *lay_out_x86(struct layout *layout, const struct liberty *order,
					hook_requests *hooks, bool may_pun)
{
	bool has_loops = false;
	bool hides_targets = false;

	layout_reset(layout);
	layout_mark_slots(layout);
	VEC_FOR (hook, *hooks) {
		hook->index = NO_INDEX;
		has_loops |= hook->place == PLACE_LOOP;
		if (hook->place == PLACE_OWN_NO_OP && order == careful_first)
			keep_apart(layout, hook);
	}
	for (const struct liberty *liberty = order; liberty->patch_bytes; liberty++) {
		VEC_FOR (hook, *hooks) {
			if (hook->index != NO_INDEX)
				continue;
			hides_targets |= liberty->ways & HIDES_TARGETS;
			if (!try_to_place(layout, hook, *liberty, has_loops) &&
			    !liberty[1].patch_bytes)
				return hook;
		}
	}

	uint32_t failed_index = write_patch_jumps(layout, hides_targets, may_pun);

	return failed_index == NO_INDEX ? NULL
					: hook_nearest(hooks->items, hooks->count, failed_index);
}

/* A call is aimed at its stub, unless it checks a signature, or goes through the link register. */
static struct hook_request *lay_out_arm64(struct layout *layout, hook_requests *hooks)
{
	layout_reset(layout);
	VEC_FOR (hook, *hooks) {
		uint32_t index = index_at(layout, hook->address);
		const struct instruction *instruction = &code_of(layout)[index];
		uint32_t word;

		memcpy(&word, listing_bytes(&layout->listing, hook->address), sizeof(word));
		if (instruction->flow == FLOW_CALL && hook->place != PLACE_BEHIND &&
		    (instruction->target || (!(word & 0x800) && (word >> 5 & 31) != ARM64_X30))) {
			settle(hook, index, RUN_IN_CALL, 0);
			continue;
		}
		if (!instruction->is_movable)
			return hook;
		if (!window_of(layout, index))
			add_window(layout, index, index, sizeof(uint32_t));
		settle(hook, index, hook->place == PLACE_BEHIND ? RUN_AFTER : RUN_BEFORE, 0);
	}
	return NULL;
}

static const char *check_code(const struct layout *layout, hook_requests *hooks,
			      struct hook_request **failed)
{
	for (const struct code_region *region = layout->first_region; region <= layout->last_region;
	     region++)
		if (region->has_unknown_landing_pads)
			return "its table of exception handlers cannot be read";
	VEC_FOR (hook, *hooks)
		if (index_at(layout, (*failed = hook)->address) == NO_INDEX)
			return "it overlaps other code that decodes differently";
	VEC_FOR (instruction, layout->listing.code)
		if (instruction->touches_target &&
		    part_holds(layout->listing.part, instruction->target) &&
		    layout->map->file->header.e_machine == EM_X86_64)
			return "it has data among its code";
	return NULL;
}

const char *lay_out_regions(struct layout *layout, hook_requests *hooks, bool may_pun,
			    struct hook_request **failed)
{
	static const struct liberty *const orders[] = {careful_first, long_jumps_first, with_puns};
	struct code_part whole = {layout->first_region->part.start,
				  layout->last_region->padded_end};

	*failed = hooks->items;

	const char *obstacle = layout_decode(layout) ?: check_code(layout, hooks, failed);

	if (obstacle)
		return obstacle;
	if (layout->map->file->header.e_machine != EM_X86_64)
		return (*failed = lay_out_arm64(layout, hooks))
			       ? "the instruction that its patch would replace cannot be moved"
			       : NULL;
	for (size_t i = 0; i < 2 * COUNT_OF(orders); i++) {
		const struct liberty *order = orders[i % COUNT_OF(orders)];

		layout->keeps_to_pages = i < COUNT_OF(orders);
		if ((may_pun || order != with_puns) &&
		    !(*failed =
			      lay_out_x86(layout, order, hooks, may_pun && order != careful_first)))
			return NULL;
		if (order == with_puns &&
		    whole.start / X86_PAGE_BYTES == whole.end / X86_PAGE_BYTES)
			break;
	}
	return NO_ROOM;
}

bool lay_out_no_op(struct layout *layout, hook_requests *hooks)
{
	static const unsigned char x86_no_op[] = {0x0f, 0x1f, 0x44, 0x00, 0x00};
	static const unsigned char arm64_no_op[] = {0x1f, 0x20, 0x03, 0xd5};
	const struct elf_file *file = layout->map->file;
	uint64_t address = hooks->items->address;
	bool is_x86 = file->header.e_machine == EM_X86_64;
	uint8_t size = is_x86 ? sizeof(x86_no_op) : sizeof(arm64_no_op);
	struct listing *listing = &layout->listing;

	listing->part = (struct code_part){address, address + size};
	listing->bytes.count = listing->code.count = 0;
	if (!elf_read_code(file, address, VEC_RESERVE(listing->bytes, size), size) ||
	    memcmp(listing->bytes.items, is_x86 ? x86_no_op : arm64_no_op, size) != 0)
		return false;
	listing->bytes.count = size;
	*VEC_ADD(listing->code) =
		(struct instruction){.address = address, .length = size, .is_padding = true};
	layout_reset(layout);
	add_window(layout, 0, 0, size);
	VEC_FOR (hook, *hooks)
		settle(hook, 0, RUN_BEFORE, 0);
	return true;
}
