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

/*
 * An area holds the stubs of one object; then their hooks, each with a slot; then its edits; then
 * its stub table.
 */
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
	/* From `start`. */
	uint32_t stub_table_offset;
} __attribute__((aligned(64)));

SHARED bool area_may_run(const struct area_entry *entry)
{
	return entry->state == AREA_PATCHED || entry->state == AREA_DRAINING;
}

/* What each part of an area's stubs stands for. */
struct stub_table {
	uint64_t code_start;
	uint64_t row_count;
	struct stub_row rows[];
};

/* The functions that unwinders ask for the rules at an address. */
enum detour_kind { DETOUR_FIND_OBJECT, DETOUR_ITERATE_PHDR, DETOUR_KINDS };

/* A thunk jumps to the runtime. Its trampoline runs what the detour has displaced, if anything. */
enum { THUNK_BYTES = 64, THUNK_TRAMPOLINE_OFFSET = 40 };

/* A change of one byte, which leads the callers of such a function to a thunk. */
struct detour {
	/* Of the pointer or instruction that is changed. 0 if there is no detour. */
	uint64_t address;
	/* Its `size` bytes, without the detour and with it. */
	uint64_t before;
	uint64_t after;
	uint64_t thunk;
	/* Where the callers would have gone on. */
	uint64_t destination;
	uint8_t size;
	uint8_t displaced_bytes;
	bool is_thunk_written;
};

enum unwinder { UNWINDER_LIBGCC, UNWINDER_LIBUNWIND, UNWINDER_LLVM_LIBUNWIND, KNOWN_UNWINDERS };

struct directory {
	struct seat_entry seats[MAX_SEATS];
	struct detour detours[DETOUR_KINDS];
	/* What unwinders that are linked into the executable pass to dl_iterate_phdr, or 0. */
	uint64_t unwinder_callbacks[KNOWN_UNWINDERS];
	struct area_entry areas[MAX_AREAS];
};

/* Behind the directory, the runtime keeps the rules that it has made for stubs. */
enum { RULE_RING_BYTES = 192 * 1024 };

/* The path of an unwinder's library has one of these in it. */
#define LIBUNWIND_NAME "/libunwind"
#define LIBGCC_NAME "/libgcc_s"
