/*
 * Chooses which instructions of a region move to stubs, so that hooks can run among them.
 *
 * A window is a run of moved instructions, with a door at its start: a jump to its stub. Nothing
 * may enter it anywhere else. Calls and system calls never move, so no thread returns into one.
 *
 * On x86-64 a door takes five bytes. Where there are only two, a short jump leads to an island:
 * five spare bytes nearby, in another window or in padding, a neighbour's too. Where even that
 * fails, the jumps that lead into the window are sent to its stub too. On arm64 every window is one
 * instruction.
 */
#pragma once

#include "code/entrances.h"

#define NO_INDEX UINT32_MAX

enum hook_place {
	/* At a no-op that our macros leave for the patch. */
	PLACE_OWN_NO_OP,
	/* At a no-op that a note names. It stays if it can, for other tracers. */
	PLACE_NOTED_NO_OP,
	PLACE_ENTRY,
	/* Before a return or a jump, if that is taken. */
	PLACE_EXIT,
	/* No hook: this jump to the entry must pass the entry's hooks by. */
	PLACE_LOOP,
	/* Behind the instruction, for the sake of the next, which cannot be moved. */
	PLACE_BEHIND,
};

enum hook_timing {
	RUN_BEFORE,
	/* The call is aimed at a stub, which goes on to the callee. */
	RUN_IN_CALL,
	RUN_AFTER,
};

struct hook_request {
	uint64_t address;
	/* For PLACE_LOOP, the entry. */
	uint64_t entry;
	/* Hooks of a group are placed together, or not at all. */
	uint32_t group;
	/* A bit for each register that the hook reads. */
	uint32_t registers;
	/* The caller's own. Hooks at one place run in this order. */
	uint32_t number;
	uint8_t place;

	/* Where it ended up: an index of the listing. */
	uint8_t timing;
	uint8_t pushed_bytes;
	uint32_t index;
};

struct window {
	/* Indexes of the listing. */
	uint32_t first;
	uint32_t last;
	/* 0 if nothing but redirected jumps lead here. */
	uint8_t door_bytes;
	/* Another window's island lies in it, or jumps are redirected into it. */
	bool is_shared;
	uint64_t island;
};

enum slot_flag {
	/* The region's own jumps land here. */
	SLOT_JUMPED_TO = 1,
	SLOT_ENTRANCE = 2,
	SLOT_FIXED = 4,
	SLOT_NOTED = 8,
	/* Padding that nothing reaches. */
	SLOT_DEAD = 16,
	/* It is moved, and no door leads to it. */
	SLOT_HIDDEN = 32,
};

/* All zeros is an empty one, and its memory is used again. */
struct layout {
	const struct entrances *entrances;
	const struct code_region *region;
	/* It takes in the padding after the region. */
	struct listing listing;
	/* One for each instruction. */
	VEC(struct slot {
		/* Its window, plus one, or 0. */
		uint32_t window;
		uint8_t flags;
	}) slots;
	/* The bytes of padding between regions that hold doors and islands of earlier layouts. */
	struct int_map used_padding;
	VEC(struct window) windows;
	/* Each patch lies in one page with all that it relies on, so the program may drop any page.
	 */
	bool keeps_to_pages;
	/* One for each byte: a door or an island lies there. */
	VEC(bool) is_written;
};

/* The addresses of all no-ops that notes name. */
typedef struct int_map noted_no_ops;

/*
 * Places the hooks, which lie in the region and are sorted by address. If one cannot be placed,
 * returns why, and sets `*failed` to it.
 */
const char *lay_out_region(struct layout *layout, const struct entrances *entrances,
			   const struct code_region *region, const noted_no_ops *noted,
			   struct hook_request *hooks, size_t count, struct hook_request **failed);
/* Keeps later layouts off the padding that this one uses. */
void layout_claim_padding(struct layout *layout);
/* For a no-op of ours with no other hook in its region, which so needs no look at the region. */
bool lay_out_no_op(struct layout *layout, const struct elf_file *file, struct hook_request *hooks,
		   size_t count);
/* The hidden instruction to which that one jumps, or NO_INDEX. */
uint32_t hidden_target_of(const struct layout *layout, uint32_t index);
void layout_free(struct layout *layout);
