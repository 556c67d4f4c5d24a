/* What a file's symbols and tables say of the code at an address. */
#pragma once

#include <elfutils/libdw.h>

#include "base/int_map.h"
#include "code/instruction.h"
#include "code/unwind_table.h"
#include "elf/checked_code.h"
#include "elf/symbols.h"

enum { MAX_FUNCTION_BYTES = 16 << 20 };

struct code_map {
	const struct elf_file *file;
	const symbol_table *symbols;
	struct sections sections;
	unwind_table unwind_entries;
	/* NULL if there are none. */
	Dwarf_CFI *unwind_rules;
	VEC(instruction_outline) outlines;
	/* What was last read of the file, since neighbours are mostly read in turn. */
	struct code_part recent;
	VEC(unsigned char) recent_bytes;
	/* By the address of a slot of the GOT that the dynamic linker fills. */
	struct int_map relocated_slots;
	bool has_read_slots;
	bool has_read_checked;
	struct checked_code checked;
};

enum frame_shape {
	SHAPE_UNKNOWN,
	/* The stack is as it was at the function's entry. */
	SHAPE_BARE,
	SHAPE_BUILT,
};

/* The instructions of a part. All zeros is an empty one, and its memory is used again. */
struct listing {
	struct code_part part;
	VEC(unsigned char) bytes;
	VEC(struct instruction) code;
};

/* `file` and `symbols` must outlive the map. */
void code_map_open(struct code_map *map, const struct elf_file *file, const symbol_table *symbols);
void code_map_free(struct code_map *map);

/* Does pieces of work on all processors. Each gets a map that its thread has to itself. */
typedef void code_work(void *context, struct code_map *map, size_t piece);
void code_map_spread(struct code_map *map, size_t piece_count, code_work *work, void *context);

/* Reads it on first use. */
const struct checked_code *code_map_checked(struct code_map *map);

enum frame_shape code_map_frame_at(const struct code_map *map, uint64_t address);
/* Where the frame's canonical address lies: the stack pointer before the call that made it. */
struct frame_address {
	bool is_known;
	uint64_t dwarf_base;
	int64_t offset;
};

struct frame_address code_map_frame_address(const struct code_map *map, uint64_t address);
/* Equal for places at which the stack may be alike, and 0 if nothing is known. */
uint64_t code_map_frame_rule(const struct code_map *map, uint64_t address);

/* The address that a slot of the GOT, or of a like table, holds wherever the file is loaded, or 0.
 */
uint64_t code_map_fixed_slot(struct code_map *map, uint64_t slot);

/* Fills in only the bytes. False if they do not lie in one section of code. */
bool code_map_read(struct code_map *map, struct code_part part, struct listing *listing);
/* Returns why the part cannot be decoded from end to end, or NULL. */
const char *code_map_decode(struct code_map *map, struct code_part part, struct listing *listing);
/* The same for the bytes that it has. */
const char *decode_listing(struct code_map *map, struct listing *listing);
void listing_free(struct listing *listing);

/* The one that holds a byte of the listing. With no branch, which could not be foreseen. */
static inline struct instruction *listing_around(const struct listing *listing, uint64_t address)
{
	struct instruction *at = listing->code.items;

	for (size_t count = listing->code.count; count > 1; count -= count / 2)
		at += at[count / 2].address <= address ? count / 2 : 0;
	return at;
}

/* NULL unless an instruction begins at the address. */
static inline struct instruction *listing_find(const struct listing *listing, uint64_t address)
{
	struct instruction *at = listing_around(listing, address);

	return listing->code.count > 0 && at->address == address ? at : NULL;
}

static inline const unsigned char *listing_bytes(const struct listing *listing, uint64_t address)
{
	return listing->bytes.items + (address - listing->part.start);
}

static inline bool part_holds(struct code_part part, uint64_t address)
{
	return address >= part.start && address < part.end;
}
