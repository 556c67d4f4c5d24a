/*
 * A pun is a long jump whose last bytes belong to the code behind its window. They stay as they
 * are, so that code runs as before, and anything may jump to it. But they decide where the pun
 * leads: some hundreds of megabytes away, where a page is mapped for a relay, a jump on to the
 * stub. The idea is that of the LiteInst and E9Patch papers.
 *
 * The bytes behind it may be those of another patch jump, which depend on where the stubs are
 * mapped. That patch jump then goes through a relay too, at a distance that we choose. If the
 * code's own bytes lead nowhere useful, the next instructions get a patch jump for no other reason,
 * which may be a pun in turn. So puns are solved from the last to the first, and no byte that one
 * has read is written afterwards.
 */
#include "code/puns.h"

#include <string.h>

#include "code/windows.h"

enum {
	/* Nearer lie the file and the stubs. From further off, the stubs may be out of reach. */
	NEAREST_RELAY = 0x10000000,
	FARTHEST_RELAY = 0x60000000,
	/* Any byte of a distance may be the last of a pun's, so all stay near these. */
	BYTE_FOR_BELOW = 0xb0,
	BYTE_FOR_ABOVE = 0x50,
	CANDIDATES = 256,
	LONGEST_CHAIN = 8,
	REX_PREFIX = 0x48,
};

/* Its first `free_bytes` are ours to choose. */
struct distance {
	uint64_t at;
	uint8_t bytes[sizeof(int32_t)];
	size_t free_bytes;
};

static bool leads_somewhere(const struct layout *layout, uint64_t from, int32_t distance,
			    bool is_picky)
{
	bool is_below = distance < 0;

	return labs(distance) >= NEAREST_RELAY && labs(distance) < FARTHEST_RELAY &&
	       !(is_below && layout->map->file->header.e_type == ET_EXEC) &&
	       (is_below ||
		(!layout->code->needs_heap_room &&
		 from + (uint64_t)distance > layout->code->file_end + X86_PAGE_BYTES)) &&
	       (!is_picky || is_below == layout->code->prefers_relays_below);
}

static bool claim_relay(struct patchable_code *code, uint64_t relay, uint64_t owner)
{
	bool is_free = relay % X86_PAGE_BYTES + LONG_JUMP_BYTES <= RELAY_MARK_AT;

	pthread_mutex_lock(&code->relay_lock);
	for (size_t i = 0; i < LONG_JUMP_BYTES; i++)
		is_free &= (int_map_get(&code->relay_bytes, relay + i) ?: owner) == owner;
	for (size_t i = 0; is_free && i < LONG_JUMP_BYTES; i++)
		*int_map_place(&code->relay_bytes, relay + i) = owner;
	pthread_mutex_unlock(&code->relay_lock);
	return is_free;
}

/* The lowest byte varies first, so that the relays of neighbours share their pages. */
static bool choose_relay(struct layout *layout, struct distance distance, bool is_picky)
{
	uint8_t usual = layout->code->prefers_relays_below ? BYTE_FOR_BELOW : BYTE_FOR_ABOVE;

	for (unsigned turn = 0; turn < (distance.free_bytes ? CANDIDATES : 1); turn++) {
		const unsigned steps[] = {turn % 4 * LONG_JUMP_BYTES, turn / 4 % 16, turn / 64, 0};
		int32_t value;

		for (size_t i = 0; i < distance.free_bytes; i++)
			distance.bytes[i] = (uint8_t)(usual - steps[i]);
		memcpy(&value, distance.bytes, sizeof(value));
		if (!leads_somewhere(layout, distance.at, value, is_picky))
			return false;
		if (!claim_relay(layout->code, distance.at + sizeof(value) + (uint64_t)value,
				 distance.at))
			continue;
		for (size_t i = 0; i < sizeof(value); i++)
			*written_at(layout, distance.at + i) = BYTE_KNOWN + distance.bytes[i];
		*VEC_ADD(layout->relays) = (struct relay){distance.at, value};
		share_windows(layout, distance.at - 1, distance.at + sizeof(value) - 1);
		return true;
	}
	return false;
}

/* What a byte will be once all is patched. False if that cannot be known beforehand. */
static bool read_final_byte(struct layout *layout, uint64_t address, uint8_t *value)
{
	const uint16_t *written = written_at(layout, address);

	if (*written && *written < BYTE_KNOWN &&
	    !choose_relay(layout,
			  (struct distance){address - (*written - BYTE_OF_DISTANCE),
					    .free_bytes = sizeof(int32_t)},
			  true))
		return false;
	*value = *written ? (uint8_t)*written : *listing_bytes(&layout->listing, address);
	return true;
}

static bool try_pun(struct layout *layout, size_t number, size_t owned, bool is_picky)
{
	uint64_t patch_jump = code_of(layout)[layout->windows.items[number].first].address;

	for (uint8_t prefix_bytes = 0; prefix_bytes < 2 && prefix_bytes < owned; prefix_bytes++) {
		struct distance distance = {patch_jump + prefix_bytes + 1,
					    .free_bytes = owned - prefix_bytes - 1};
		uint64_t last = distance.at + sizeof(int32_t) - 1;
		bool is_known = last < layout->known_end && go_together(layout, patch_jump, last);

		for (size_t i = distance.free_bytes; is_known && i < sizeof(int32_t); i++)
			is_known = read_final_byte(layout, distance.at + i, &distance.bytes[i]);
		if (!is_known || !choose_relay(layout, distance, is_picky))
			continue;
		*written_at(layout, patch_jump) = BYTE_KNOWN + REX_PREFIX;
		*written_at(layout, patch_jump + prefix_bytes) = BYTE_KNOWN + X86_LONG_JUMP;
		layout->windows.items[number].prefix_bytes = prefix_bytes;
		layout->windows.items[number].patch_bytes = (uint8_t)owned;
		return true;
	}
	return false;
}

static bool solve_pun(struct layout *layout, size_t number, unsigned chain);

/* Where the next instructions have no room for a long jump, they become a pun too. */
static bool chain_pun(struct layout *layout, uint32_t first, unsigned chain)
{
	for (uint8_t room = LONG_JUMP_BYTES - 1; room > 0 && chain < LONGEST_CHAIN; room--) {
		struct window *filler = add_filler(layout, first, room);

		if (filler) {
			filler->is_pun = true;
			return solve_pun(layout, (size_t)(filler - layout->windows.items),
					 chain + 1);
		}
	}
	return false;
}

static bool solve_pun(struct layout *layout, size_t number, unsigned chain)
{
	uint64_t patch_jump = code_of(layout)[layout->windows.items[number].first].address;
	size_t owned = layout->windows.items[number].patch_bytes;

	while (owned < LONG_JUMP_BYTES && patch_jump + owned < layout->listing.part.end &&
	       is_spare(layout, patch_jump + owned))
		owned++;

	uint32_t next = index_at(layout, patch_jump + owned);

	if (try_pun(layout, number, owned, true))
		return true;
	if (!add_filler(layout, next, LONG_JUMP_BYTES)) {
		if (try_pun(layout, number, owned, false))
			return true;
		if (!chain_pun(layout, next, chain))
			return false;
	}
	return try_pun(layout, number, owned, true) || try_pun(layout, number, owned, false);
}

uint32_t solve_puns(struct layout *layout)
{
	layout_read_bytes_behind(layout);
	for (uint32_t index = (uint32_t)layout->slots.count; index-- > 0;) {
		const struct window *window = window_of(layout, index);

		if (window && window->is_pun && window->first == index &&
		    !solve_pun(layout, (size_t)(window - layout->windows.items), 0))
			return index;
	}
	return NO_INDEX;
}
