/* Some neighbouring regions of code, and what their patches will do to each instruction and byte.
 */
#pragma once

#include <pthread.h>

#include "code/branch_targets.h"
#include "core/patch_file.h"

#define NO_INDEX UINT32_MAX

enum { LONG_JUMP_BYTES = 5, SHORT_JUMP_BYTES = 2, PUN_JUMP_BYTES = 1, SHORT_JUMP_REACH = 130 };

/* What is known of a file's code, for all the patches that a run makes of it. */
struct patchable_code {
	/* The places to which earlier stubs return count as branch targets too. */
	struct branch_targets *branch_targets;
	/* The addresses of all no-ops that notes name. */
	struct int_map noted;
	/* A processor's shadow stack would not know of a return address that a stub pushes. */
	bool may_move_calls;
	/* Below a movable executable lies nothing, and above it its heap. Libraries are the
	 * reverse.
	 */
	bool prefers_relays_below;
	/* It calls sbrk, which fails where it meets a relay. malloc would turn to mmap. */
	bool needs_heap_room;
	/* With its zeroed data, which may reach to where relays would lie. */
	uint64_t file_end;
	/* By each byte of a relay: the distance that leads to it. */
	struct int_map relay_bytes;
	pthread_mutex_t relay_lock;
};

enum hook_timing {
	RUN_BEFORE,
	/* The call is aimed at a stub, which goes on to the callee. */
	RUN_IN_CALL,
	RUN_AFTER,
};

struct hook_request {
	uint64_t address;
	/* Hooks of a group are placed together, or not at all. */
	uint32_t group;
	/* The caller's own. Hooks at one place run in this order. */
	uint32_t number;
	/* Where it ended up: an index of the listing. */
	uint32_t index;
	/* On x86-64: a bit for each register that the hook reads. */
	uint16_t registers;
	uint8_t place : 4;
	uint8_t timing : 4;
	uint8_t pushed_bytes;
};

typedef VEC(struct hook_request) hook_requests;

struct window {
	/* Indexes of the listing. */
	uint32_t first;
	uint32_t last;
	/* 0 if nothing but redirected jumps lead here. */
	uint8_t patch_bytes;
	/* For a pun: its jump begins that far into the patch jump, behind an idle prefix. */
	uint8_t prefix_bytes;
	bool is_pun;
	/* Its bytes serve another window too, or jumps are redirected into it. */
	bool is_shared;
	uint64_t island;
};

enum slot_flag {
	/* The layout's own jumps land here. */
	SLOT_JUMPED_TO = 1,
	SLOT_BRANCH_TARGET = 2,
	SLOT_FIXED = 4,
	SLOT_NOTED = 8,
	/* Padding that nothing reaches. */
	SLOT_DEAD = 16,
	/* It is moved, and no patch jump leads to it. */
	SLOT_HIDDEN = 32,
	/* A call that can be moved, as the last of a window. */
	SLOT_CALL = 64,
};

/* A byte of a distance to a stub depends on where that is mapped. Others have a known value. */
enum { BYTE_UNWRITTEN, BYTE_OF_DISTANCE, BYTE_KNOWN = 0x100 };

/* All zeros is an empty one, and its memory is used again. */
struct layout {
	struct patchable_code *code;
	struct code_map *map;
	/* Each begins where the padding of the one before it ends. */
	const struct code_region *first_region;
	const struct code_region *last_region;
	struct listing listing;
	/* Up to here its bytes go on, with some that no patch will change. */
	uint64_t known_end;
	/* One for each instruction. */
	VEC(struct slot {
		/* Its window, plus one, or 0. */
		uint32_t window;
		uint8_t flags;
	}) slots;
	VEC(struct window) windows;
	/* One for each byte: BYTE_OF_DISTANCE plus its place in that, or BYTE_KNOWN plus its value.
	 */
	VEC(uint16_t) written;
	/* Distances that lead to a relay, and only from there to their stub. */
	VEC(struct relay {
		uint64_t distance_at;
		int32_t distance;
	}) relays;
	/* Each patch lies in one page with all that it relies on, so the program may drop any page.
	 */
	bool keeps_to_pages;
};

static inline struct instruction *code_of(const struct layout *layout)
{
	return layout->listing.code.items;
}

static inline bool has_flag(const struct layout *layout, uint32_t index, unsigned flags)
{
	return layout->slots.items[index].flags & flags;
}

static inline struct window *window_of(const struct layout *layout, uint32_t index)
{
	uint32_t number = layout->slots.items[index].window;

	return number ? &layout->windows.items[number - 1] : NULL;
}

static inline uint16_t *written_at(const struct layout *layout, uint64_t address)
{
	return &layout->written.items[address - layout->listing.part.start];
}

/* The instruction that holds a byte of the listing. */
static inline uint32_t index_around(const struct layout *layout, uint64_t address)
{
	return (uint32_t)(listing_around(&layout->listing, address) - layout->listing.code.items);
}

/* Whether one patch may rely on both bytes. */
static inline bool go_together(const struct layout *layout, uint64_t one, uint64_t other)
{
	return !layout->keeps_to_pages || one / X86_PAGE_BYTES == other / X86_PAGE_BYTES;
}

/* NO_INDEX unless an instruction begins there. */
uint32_t index_at(const struct layout *layout, uint64_t address);
/* Whether the byte is never run, and still free. */
bool is_spare(const struct layout *layout, uint64_t address);
/* Notes a jump or a call whose last four bytes will lead to a stub. */
void write_branch(struct layout *layout, uint64_t address, const unsigned char *opcode,
		  size_t opcode_bytes);
/* The windows that have these bytes can no longer be patched or undone alone. */
void share_windows(struct layout *layout, uint64_t first, uint64_t last);

/* Fills the listing from the regions. Returns why it cannot, or NULL. */
const char *layout_decode(struct layout *layout);
/* Forgets all windows. */
void layout_reset(struct layout *layout);
/* Gives the slots the flags that the code itself implies. For x86-64. */
void layout_mark_slots(struct layout *layout);
/* That goes for .fini, so that the last function before it may rely on its bytes. */
bool is_never_patched(const struct code_map *map, uint64_t address);
/* For the puns of a function that has no neighbour, such as the last of a section. */
void layout_read_bytes_behind(struct layout *layout);
void layout_free(struct layout *layout);
