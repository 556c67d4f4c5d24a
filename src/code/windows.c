#include "code/windows.h"

#include <string.h>
#include <sys/param.h>

enum {
	LONG_DOOR = 5,
	SHORT_DOOR = 2,
	/* How far a window is grown to take in a hook, before a new one is tried. */
	CHEAP_GROWTH = 4,
	MAX_GROWTH = 16,
	PAGE_BYTES = 4096,
};

/* What a window may do, from the safest and cheapest to the last resort. */
struct liberty {
	uint8_t door_bytes;
	bool hides_targets;
	bool covers_noted;
};

enum { LIBERTY_COUNT = 8 };

static const struct liberty liberties[LIBERTY_COUNT] = {
	{LONG_DOOR, false, false}, {SHORT_DOOR, false, false}, {LONG_DOOR, true, false},
	{SHORT_DOOR, true, false}, {LONG_DOOR, false, true},   {SHORT_DOOR, false, true},
	{LONG_DOOR, true, true},   {SHORT_DOOR, true, true},
};

/* For a second try, where a short door found no island. */
static const struct liberty long_doors_first[LIBERTY_COUNT] = {
	{LONG_DOOR, false, false}, {LONG_DOOR, true, false},   {LONG_DOOR, false, true},
	{LONG_DOOR, true, true},   {SHORT_DOOR, false, false}, {SHORT_DOOR, true, false},
	{SHORT_DOOR, false, true}, {SHORT_DOOR, true, true},
};

void layout_free(struct layout *layout)
{
	listing_free(&layout->listing);
	VEC_FREE(layout->slots);
	VEC_FREE(layout->windows);
	VEC_FREE(layout->is_written);
	int_map_free(&layout->used_padding);
}

static struct instruction *code_of(const struct layout *layout)
{
	return layout->listing.code.items;
}

static bool has_flag(const struct layout *layout, uint32_t index, unsigned flags)
{
	return layout->slots.items[index].flags & flags;
}

static uint32_t index_at(const struct layout *layout, uint64_t address)
{
	const struct instruction *found = listing_find(&layout->listing, address);

	return found ? (uint32_t)(found - code_of(layout)) : NO_INDEX;
}

/* The instruction that holds a byte of the listing. */
static uint32_t index_around(const struct layout *layout, uint64_t address)
{
	return (uint32_t)VEC_LOWER_BOUND(at, layout->listing.code, at->address <= address) - 1;
}

static struct window *window_of(const struct layout *layout, uint32_t index)
{
	uint32_t number = layout->slots.items[index].window;

	return number ? &layout->windows.items[number - 1] : NULL;
}

static bool *written_at(const struct layout *layout, uint64_t address)
{
	return &layout->is_written.items[address - layout->listing.part.start];
}

static void mark_entrances(struct layout *layout, const noted_no_ops *noted)
{
	struct code_part part = layout->listing.part;

	for (uint64_t at = next_entrance(layout->entrances, part.start, part.end); at < part.end;
	     at = next_entrance(layout->entrances, at + 1, part.end)) {
		uint32_t index = index_around(layout, at);
		bool is_inside = code_of(layout)[index].address != at;

		layout->slots.items[index].flags |= SLOT_ENTRANCE | (is_inside ? SLOT_FIXED : 0);
		if (is_inside && index + 1 < layout->slots.count)
			layout->slots.items[index + 1].flags |= SLOT_ENTRANCE;
	}
	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *instruction = &code_of(layout)[i];

		layout->slots.items[i].flags |= instruction->is_movable ? 0 : SLOT_FIXED;
		if (instruction->is_padding && int_map_get(noted, instruction->address))
			layout->slots.items[i].flags |= SLOT_NOTED;
		if (instruction->flow != FLOW_JUMP || !part_holds(part, instruction->target))
			continue;

		uint32_t index = index_around(layout, instruction->target);

		layout->slots.items[index].flags |=
			code_of(layout)[index].address == instruction->target
				? SLOT_JUMPED_TO
				: SLOT_ENTRANCE | SLOT_FIXED;
	}
}

/*
 * Where a jump computes an address in the code, or uses a table that was not found, it may land on
 * any instruction that expects the same stack.
 */
static void mark_computed_targets(struct layout *layout)
{
	const struct code_map *map = layout->entrances->map;
	struct code_part own = layout->region->part;
	struct int_map rules CLEANUP_IN_PLACE(int_map_free) = {0};
	bool points_at_itself = false;

	VEC_FOR (instruction, layout->listing.code)
		points_at_itself |= instruction->flow == FLOW_ONWARD &&
				    instruction->target > own.start &&
				    instruction->target < own.end;
	if (layout->region->has_jump_table && !points_at_itself)
		return;
	VEC_FOR (jump, layout->listing.code)
		if ((jump->flow == FLOW_SWITCH ||
		     (jump->flow == FLOW_COMPUTED_JUMP && !jump->target)) &&
		    (points_at_itself || jump->flow == FLOW_SWITCH ||
		     code_map_frame_at(map, jump->address) == SHAPE_BUILT))
			*int_map_place(&rules, code_map_frame_rule(map, jump->address)) = 1;
	for (uint32_t i = 0; rules.count > 0 && i < layout->slots.count; i++)
		if (part_holds(own, code_of(layout)[i].address) &&
		    int_map_get(&rules, code_map_frame_rule(map, code_of(layout)[i].address)))
			layout->slots.items[i].flags |= SLOT_ENTRANCE;
}

/* Code that nothing is seen to reach is reached somehow. */
static void mark_unreached(struct layout *layout)
{
	bool is_cut_off = false;

	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *instruction = &code_of(layout)[i];
		struct slot *slot = &layout->slots.items[i];

		if (is_cut_off && !(slot->flags & (SLOT_JUMPED_TO | SLOT_ENTRANCE)))
			slot->flags |= instruction->is_padding && !(slot->flags & SLOT_NOTED)
					       ? SLOT_DEAD
					       : SLOT_ENTRANCE;
		is_cut_off = (slot->flags & SLOT_DEAD) || !falls_through(instruction);
	}
}

static void reset(struct layout *layout)
{
	size_t count = layout->listing.code.count;
	size_t size = layout->listing.bytes.count;

	layout->slots.count = layout->windows.count = layout->is_written.count = 0;
	memset(VEC_RESERVE(layout->slots, count), 0, count * sizeof(struct slot));
	memset(VEC_RESERVE(layout->is_written, size), 0, size);
	layout->slots.count = count;
	layout->is_written.count = size;
	for (uint64_t at = layout->region ? layout->region->part.end : UINT64_MAX;
	     at < layout->listing.part.end; at++)
		*written_at(layout, at) = int_map_get(&layout->used_padding, at);
}

/* Whether one patch may rely on both bytes. */
static bool go_together(const struct layout *layout, uint64_t one, uint64_t other)
{
	return !layout->keeps_to_pages || one / PAGE_BYTES == other / PAGE_BYTES;
}

static bool can_move(const struct layout *layout, uint32_t index, struct liberty liberty)
{
	return !window_of(layout, index) &&
	       !has_flag(layout, index,
			 SLOT_FIXED | SLOT_DEAD | (liberty.covers_noted ? 0 : SLOT_NOTED));
}

/* Whether it may follow another instruction in a window. */
static bool can_hide(const struct layout *layout, uint32_t index, struct liberty liberty)
{
	return !has_flag(layout, index,
			 SLOT_ENTRANCE | (liberty.hides_targets ? 0 : SLOT_JUMPED_TO));
}

/* The bytes of a window, and of free padding behind it. */
static size_t room_of(const struct layout *layout, uint32_t first, uint32_t last)
{
	uint64_t start = code_of(layout)[first].address;
	uint64_t end = code_of(layout)[last].address + code_of(layout)[last].length;

	for (uint32_t i = last + 1; i < layout->slots.count && has_flag(layout, i, SLOT_DEAD);
	     i++) {
		for (size_t left = code_of(layout)[i].length; left > 0; left--, end++)
			if (*written_at(layout, end) || end - start >= 2 * LONG_DOOR)
				return end - start;
	}
	return end - start;
}

static void claim(struct layout *layout, struct window *window, uint32_t first, uint32_t last)
{
	for (uint32_t i = first; i <= last; i++) {
		layout->slots.items[i].window = (uint32_t)(window - layout->windows.items) + 1;
		if (i > window->first || !window->door_bytes)
			layout->slots.items[i].flags |= SLOT_HIDDEN;
	}
	window->last = last;
}

static struct window *add_window(struct layout *layout, uint32_t first, uint32_t last,
				 uint8_t door_bytes)
{
	struct window *window = VEC_PUSH(layout->windows);

	*window = (struct window){.first = first, .door_bytes = door_bytes};
	claim(layout, window, first, last);
	memset(written_at(layout, code_of(layout)[first].address), true, door_bytes);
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
	    (has_flag(layout, first - 1, SLOT_NOTED) && !liberty.covers_noted))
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

static bool is_spare(const struct layout *layout, uint64_t address)
{
	uint32_t index = index_around(layout, address);
	const struct window *window = window_of(layout, index);

	return !*written_at(layout, address) &&
	       (window ? go_together(layout, code_of(layout)[window->first].address, address)
		       : has_flag(layout, index, SLOT_DEAD));
}

/* Where a short door's island may begin. */
struct island_wish {
	struct code_part reach;
	uint64_t frame_rule;
	uint64_t door;
};

/* A signal handler that unwinds from an island must find the door's stack there, or no rule. */
static bool suits(const struct layout *layout, struct island_wish wish, uint64_t island)
{
	return part_holds(wish.reach, island) && go_together(layout, wish.door, island) &&
	       go_together(layout, wish.door, island + LONG_DOOR - 1) &&
	       (code_map_frame_rule(layout->entrances->map, island) ?: wish.frame_rule) ==
		       wish.frame_rule;
}

static uint64_t take_spare_bytes(struct layout *layout, struct island_wish wish)
{
	struct code_part whole = layout->listing.part;
	size_t run = 0;

	for (uint64_t at = MAX(wish.reach.start, whole.start);
	     at < MIN(wish.reach.end + LONG_DOOR - 1, whole.end); at++) {
		uint64_t island = at + 1 - LONG_DOOR;

		run = is_spare(layout, at) ? run + 1 : 0;
		if (run < LONG_DOOR || !suits(layout, wish, island))
			continue;
		memset(written_at(layout, island), true, LONG_DOOR);
		for (uint32_t i = index_around(layout, island); i <= index_around(layout, at); i++)
			if (window_of(layout, i))
				window_of(layout, i)->is_shared = true;
		return island;
	}
	return 0;
}

static bool is_borrowed(const struct layout *layout, uint64_t address)
{
	VEC_FOR (window, layout->windows)
		if (window->island && address - window->island < LONG_DOOR)
			return true;
	return int_map_get(&layout->used_padding, address);
}

/* It takes from the far end, and leaves a region that is still to come room for its last door. */
static uint64_t borrow_from(const struct layout *layout, const struct code_region *lender,
			    struct island_wish wish)
{
	uint64_t lowest = lender->part.end +
			  (lender > layout->region && lender->is_wanted ? LONG_DOOR - 1 : 0);
	size_t run = 0;

	if (next_entrance(layout->entrances, lender->part.end, lender->padded_end) <
	    lender->padded_end)
		return 0;
	for (uint64_t at = lender->padded_end; at-- > lowest;) {
		run = is_borrowed(layout, at) ? 0 : run + 1;
		if (run >= LONG_DOOR && suits(layout, wish, at))
			return at;
	}
	return 0;
}

static uint64_t borrow_padding(const struct layout *layout, struct island_wish wish)
{
	const struct entrances *entrances = layout->entrances;
	uint64_t island = 0;
	size_t at = (size_t)(layout->region - entrances->regions.items);

	while (at > 0 && entrances->regions.items[at].part.start > wish.reach.start)
		at--;
	for (; !island && at < entrances->regions.count; at++) {
		const struct code_region *lender = &entrances->regions.items[at];

		if (lender->part.end >= wish.reach.end)
			break;
		if (lender != layout->region && lender->is_closed && lender->padded_end)
			island = borrow_from(layout, lender, wish);
	}
	return island;
}

/* Moves instructions for no other reason than to free their bytes. */
static bool carve(struct layout *layout, struct island_wish wish)
{
	const struct liberty liberty = liberties[0];

	for (uint32_t i = 0; i < layout->slots.count; i++) {
		uint64_t address = code_of(layout)[i].address;

		if (address + LONG_DOOR < wish.reach.start || address >= wish.reach.end ||
		    !can_move(layout, i, liberty) || !go_together(layout, wish.door, address))
			continue;
		if (i > 0 && window_of(layout, i - 1) && suits(layout, wish, address) &&
		    grow_to(layout, i, 1, liberty))
			return true;

		uint32_t last = find_last(layout, i, i, 2 * LONG_DOOR, liberty);

		if (last != NO_INDEX && suits(layout, wish, address + LONG_DOOR))
			return add_window(layout, i, last, LONG_DOOR);
	}
	return false;
}

static bool find_island(struct layout *layout, size_t number)
{
	uint64_t door = code_of(layout)[layout->windows.items[number].first].address;
	struct island_wish wish = {{door + SHORT_DOOR + INT8_MIN, door + SHORT_DOOR + INT8_MAX + 1},
				   code_map_frame_rule(layout->entrances->map, door),
				   door};
	uint64_t island = take_spare_bytes(layout, wish) ?: borrow_padding(layout, wish);

	while (!island && carve(layout, wish))
		island = take_spare_bytes(layout, wish);
	layout->windows.items[number].island = island;
	return island;
}

void layout_claim_padding(struct layout *layout)
{
	if (!layout->region)
		return;
	for (uint64_t at = layout->region->part.end; at < layout->listing.part.end; at++)
		if (*written_at(layout, at))
			*int_map_place(&layout->used_padding, at) = 1;
	VEC_FOR (window, layout->windows)
		if (window->island && !part_holds(layout->listing.part, window->island))
			for (uint64_t at = window->island; at < window->island + LONG_DOOR; at++)
				*int_map_place(&layout->used_padding, at) = 1;
}

static bool can_aim_jump(const struct layout *layout, const struct instruction *jump)
{
	return jump->length - jump->distance_at == sizeof(int32_t) &&
	       go_together(layout, jump->address, jump->address + jump->length - 1);
}

static bool needs_door(const struct layout *layout, uint32_t index)
{
	return index == 0 || has_flag(layout, index, SLOT_ENTRANCE) ||
	       (falls_through(&code_of(layout)[index - 1]) &&
		!has_flag(layout, index - 1, SLOT_DEAD));
}

/* A short door may still find no island. That shows later, and fails the whole layout. */
static bool try_to_cover(struct layout *layout, uint32_t index, struct liberty liberty)
{
	if (window_of(layout, index) || grow_to(layout, index, CHEAP_GROWTH, liberty))
		return true;
	for (uint32_t first = index; can_move(layout, first, liberty); first--) {
		if (liberty.hides_targets && !needs_door(layout, first))
			return add_window(layout, first, index, 0);

		uint32_t last = find_last(layout, first, index, liberty.door_bytes, liberty);
		uint64_t door = code_of(layout)[first].address;

		if (last != NO_INDEX && go_together(layout, door, door + liberty.door_bytes - 1))
			return add_window(layout, first, last, liberty.door_bytes);
		if (first == 0 || !can_hide(layout, first, liberty))
			break;
	}
	return grow_to(layout, index, MAX_GROWTH, liberty);
}

static bool is_target(const struct layout *layout, uint32_t index)
{
	return has_flag(layout, index, SLOT_ENTRANCE | SLOT_JUMPED_TO);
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

static bool can_aim_call(const struct layout *layout, uint32_t index)
{
	const struct instruction *call = &code_of(layout)[index];

	return call->flow == FLOW_CALL && call->target && call->length <= LONG_DOOR + 1 &&
	       go_together(layout, call->address, call->address + call->length - 1) &&
	       call->length - call->distance_at == sizeof(int32_t);
}

static bool settle(struct hook_request *hook, uint32_t index, enum hook_timing timing,
		   unsigned pushed_bytes)
{
	hook->index = index;
	hook->timing = timing;
	hook->pushed_bytes = (uint8_t)pushed_bytes;
	return true;
}

/* No-ops change nothing, and a push only the stack pointer, so a hook may as well run behind them.
 */
static bool try_later(struct layout *layout, struct hook_request *hook, uint32_t index,
		      struct liberty liberty)
{
	for (unsigned pushed_bytes = 0; pushed_bytes <= INT8_MAX;) {
		if (hook->place == PLACE_ENTRY && bytes_pushed_by(layout, index))
			pushed_bytes += bytes_pushed_by(layout, index);
		else if (!code_of(layout)[index].is_padding ||
			 !falls_through(&code_of(layout)[index]))
			return false;
		if (++index == layout->slots.count || is_target(layout, index))
			return false;
		if (can_aim_call(layout, index))
			return settle(hook, index, RUN_IN_CALL, pushed_bytes);
		if (try_to_cover(layout, index, liberty))
			return settle(hook, index, RUN_BEFORE, pushed_bytes);
	}
	return false;
}

static bool try_earlier(struct layout *layout, struct hook_request *hook, uint32_t index,
			struct liberty liberty)
{
	while (index > 0 && has_flag(layout, index, SLOT_NOTED) && !is_target(layout, index))
		index--;
	return !has_flag(layout, index, SLOT_NOTED) && try_to_cover(layout, index, liberty) &&
	       settle(hook, index, RUN_AFTER, 0);
}

static bool try_to_place(struct layout *layout, struct hook_request *hook, struct liberty liberty,
			 bool has_loops)
{
	uint32_t index = index_at(layout, hook->address);

	if (hook->place == PLACE_BEHIND)
		return try_to_cover(layout, index, liberty) && settle(hook, index, RUN_AFTER, 0);
	if (try_to_cover(layout, index, liberty))
		return settle(hook, index, RUN_BEFORE, 0);
	if (hook->place == PLACE_NOTED_NO_OP)
		return try_later(layout, hook, index, liberty) ||
		       try_earlier(layout, hook, index, liberty);
	if (hook->place == PLACE_ENTRY && can_aim_call(layout, index) && !has_loops)
		return settle(hook, index, RUN_IN_CALL, 0);
	return hook->place == PLACE_ENTRY && !has_loops && try_later(layout, hook, index, liberty);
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
		    !try_to_cover(layout, i, liberties[0]) &&
		    !try_to_cover(layout, i, liberties[1]))
			return false;
	}
	for (uint32_t i = 0; i < layout->slots.count; i++)
		if (window_of(layout, i) && hidden_target_of(layout, i) != NO_INDEX)
			window_of(layout, i)->is_shared = true;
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

	if (!code_of(layout)[index].is_padding || code_of(layout)[index].length != LONG_DOOR ||
	    has_flag(layout, index, SLOT_FIXED))
		return;
	if (!window_of(layout, index))
		add_window(layout, index, index, LONG_DOOR);
	settle(hook, index, RUN_BEFORE, 0);
}

static const char *lay_out_x86(struct layout *layout, const noted_no_ops *noted,
			       const struct liberty *order, struct hook_request *hooks,
			       size_t count, struct hook_request **failed)
{
	bool has_loops = false;
	bool hides_targets = false;
	uint32_t failed_index = 0;

	reset(layout);
	mark_entrances(layout, noted);
	mark_computed_targets(layout);
	mark_unreached(layout);
	for (struct hook_request *hook = hooks; hook < hooks + count; hook++) {
		hook->index = NO_INDEX;
		has_loops |= hook->place == PLACE_LOOP;
		if (hook->place == PLACE_OWN_NO_OP && order == liberties)
			keep_apart(layout, hook);
	}
	for (size_t round = 0; round < LIBERTY_COUNT; round++) {
		for (struct hook_request *hook = hooks; hook < hooks + count; hook++) {
			if (hook->index != NO_INDEX)
				continue;
			hides_targets |= order[round].hides_targets;
			*failed = hook;
			if (!try_to_place(layout, hook, order[round], has_loops) &&
			    round == LIBERTY_COUNT - 1)
				return "there is no room for a jump between its calls and the places that jumps land on";
		}
	}

	bool is_whole = !hides_targets || redirect_jumps(layout, &failed_index);

	for (size_t i = 0; is_whole && i < layout->windows.count; i++) {
		failed_index = layout->windows.items[i].first;
		is_whole =
			layout->windows.items[i].door_bytes != SHORT_DOOR || find_island(layout, i);
	}
	*failed = hook_nearest(hooks, count, failed_index);
	return is_whole ? NULL
			: "there is room only for a short jump, and none near it for a long one";
}

static const char *lay_out_arm64(struct layout *layout, struct hook_request *hooks, size_t count,
				 struct hook_request **failed)
{
	reset(layout);
	for (struct hook_request *hook = hooks; hook < hooks + count; hook++) {
		uint32_t index = index_at(layout, hook->address);

		*failed = hook;
		if (!code_of(layout)[index].is_movable)
			return "the instruction that its patch would replace cannot be moved";
		if (!window_of(layout, index))
			add_window(layout, index, index, sizeof(uint32_t));
		settle(hook, index, hook->place == PLACE_BEHIND ? RUN_AFTER : RUN_BEFORE, 0);
	}
	return NULL;
}

const char *lay_out_region(struct layout *layout, const struct entrances *entrances,
			   const struct code_region *region, const noted_no_ops *noted,
			   struct hook_request *hooks, size_t count, struct hook_request **failed)
{
	const char *obstacle = code_map_decode_padded(entrances->map, region->part,
						      region->padded_end, &layout->listing);

	layout->entrances = entrances;
	layout->region = region;
	*failed = hooks;
	if (obstacle)
		return obstacle;
	if (region->has_unknown_landing_pads)
		return "its table of exception handlers cannot be read";
	for (struct hook_request *hook = hooks; hook < hooks + count; hook++) {
		*failed = hook;
		if (index_at(layout, hook->address) == NO_INDEX)
			return "it overlaps other code that decodes differently";
	}
	if (entrances->map->file->header.e_machine != EM_X86_64)
		return lay_out_arm64(layout, hooks, count, failed);
	VEC_FOR (instruction, layout->listing.code)
		if (instruction->touches_target &&
		    part_holds(layout->listing.part, instruction->target))
			return "it has data among its code";
	for (int tries_left = 1; tries_left >= 0; tries_left--) {
		layout->keeps_to_pages = tries_left;
		obstacle =
			lay_out_x86(layout, noted, liberties, hooks, count, failed)
				? lay_out_x86(layout, noted, long_doors_first, hooks, count, failed)
				: NULL;
		if (!obstacle)
			break;
	}
	return obstacle;
}

bool lay_out_no_op(struct layout *layout, const struct elf_file *file, struct hook_request *hooks,
		   size_t count)
{
	static const unsigned char x86_no_op[] = {0x0f, 0x1f, 0x44, 0x00, 0x00};
	static const unsigned char arm64_no_op[] = {0x1f, 0x20, 0x03, 0xd5};
	bool is_x86 = file->header.e_machine == EM_X86_64;
	uint8_t size = is_x86 ? sizeof(x86_no_op) : sizeof(arm64_no_op);
	struct listing *listing = &layout->listing;

	listing->part = (struct code_part){hooks->address, hooks->address + size};
	listing->bytes.count = listing->code.count = 0;
	if (!elf_read_code(file, hooks->address, VEC_RESERVE(listing->bytes, size), size) ||
	    memcmp(listing->bytes.items, is_x86 ? x86_no_op : arm64_no_op, size) != 0)
		return false;
	listing->bytes.count = size;
	*VEC_ADD(listing->code) =
		(struct instruction){.address = hooks->address, .length = size, .is_padding = true};
	reset(layout);
	add_window(layout, 0, 0, size);
	for (size_t i = 0; i < count; i++)
		settle(&hooks[i], 0, RUN_BEFORE, 0);
	return true;
}
