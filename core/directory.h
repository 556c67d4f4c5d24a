/* The list, in a running process, of what all instances of rust_perf have placed there. */
#pragma once

#include "core/seat.h"

enum { MAX_AREAS = 252 };

struct seat_entry {
	/* Where its runtime lies, or 0. */
	uint64_t image;
	/* It has counts, or had them until its rust_perf died. */
	uint64_t is_taken;
};

enum area_state {
	AREA_NONE,
	AREA_FREE,
	AREA_PATCHED,
	/* The code no longer leads to it, but a thread may be inside. */
	AREA_DRAINING,
};

/* Code that has these bytes for as long as a file's patches are in. */
struct witness {
	uint64_t address;
	uint8_t bytes[MAX_EDIT_BYTES];
	uint8_t size;
} __attribute__((packed));

/* An area holds the stubs of one object; then their hooks, each with a slot; then its edits. */
struct area_entry {
	uint64_t start;
	uint64_t bias;
	uint64_t inode;
	struct witness witness;
	uint8_t state;
	uint32_t stub_bytes;
	uint32_t whole_bytes;
	uint32_t hook_bytes;
	uint32_t edit_count;
	/* Its owner has planned for that many spans. 0 once that has left. */
	uint32_t span_count;
	uint8_t owner;
	/* A bit for each seat that has hooks in it. */
	uint8_t users;
} __attribute__((aligned(64)));

struct directory {
	struct seat_entry seats[MAX_SEATS];
	struct area_entry areas[MAX_AREAS];
};
