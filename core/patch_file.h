/*
 * The patches of one executable or library: finished machine code, and where to link it in.
 * Addresses are as the file is linked.
 *
 * The stubs and then the hooks are copied to one mapping near the object, the area. A stub calls
 * its hooks' handlers, runs the instructions that its patch displaced, and jumps back.
 */
#pragma once

#include "core/site.h"

enum action {
	ACTION_PROBE,
	/* Start or end a call of a timed function. */
	ACTION_TIME,
	/* Write a call's start or end to the thread's ring. */
	ACTION_TRACE,
	/* The same for the function that -finstrument-functions passes as an argument. */
	ACTION_TRACE_ARGUMENT,
	ACTION_COUNT_ALLOCATION,
	/* These are beside one of the program's own system calls. */
	ACTION_TIME_SYSTEM_CALL,
	ACTION_GUARD,
	ACTION_WATCH_MEMORY,
};

/* Whether its `id` is a span's. */
SHARED bool is_of_span(enum action action)
{
	return action == ACTION_PROBE || action == ACTION_TIME;
}

/* It counts nothing, and only keeps other hits from doing harm. */
SHARED bool is_protective(enum action action)
{
	return action == ACTION_GUARD || action == ACTION_WATCH_MEMORY;
}

enum hook_place {
	/* At a no-op that our macros leave for the patch. */
	PLACE_OWN_NO_OP,
	/* At a no-op that a note names. It stays if it can, for other tracers. */
	PLACE_NOTED_NO_OP,
	PLACE_ENTRY,
	/* Before any instruction. */
	PLACE_BEFORE,
	/* Before a return or a jump, if that is taken. */
	PLACE_EXIT,
	/* No hook: this jump to the entry must pass the entry's hooks by. */
	PLACE_LOOP,
	/* Behind the instruction, for the sake of the next, which cannot be moved. */
	PLACE_BEHIND,
};

enum guard_kind { GUARD_BEFORE_CALL, GUARD_BEFORE_CLONE, GUARD_AFTER_CLONE };

/* Recording begins under a function (-F), or pauses under it (-N). */
enum call_mark { MARK_SCOPE = 1, MARK_MUTE = 2 };

/* The id of a function that is traced only for the sake of those that tail-call it. */
#define NO_CALLEE UINT32_MAX

/* One action at one address, as its handler needs it. */
struct hook {
	/* Set when it is linked in. A guest has its runtime's `run_hook` here. */
	void (*handler)(void);
	/* The hook sees the registers as they are before this instruction. */
	uint64_t address;
	/* The hooks of other instances that run from the same stub, as a list. */
	uint64_t next_guest;
	/* The span, or of a traced function the callee id. */
	uint32_t id;
	/* From the area's first hook. */
	uint32_t offset;
	/* A `struct patched_site` may end behind the last field that is used. */
	uint16_t words : 8;
	/* As in `struct function_step`. A hook has one of the first two. */
	uint16_t is_entry : 1;
	uint16_t exit : 3;
	uint16_t is_tail_callee : 1;
	uint16_t place : 3;
	/* From `address` to where it was asked for. */
	int16_t shift;
	uint8_t action;
	/* What the function has pushed by then. In a caller, less what a call would push. */
	int8_t pushed_bytes;
	union {
		uint8_t call_marks;
		uint8_t guard;
		/* As in `struct function_step`, which the hook then has. */
		uint8_t is_inside;
	};
	enum __attribute__((packed)) {
		HOOK_HAS_GUESTS = 1,
		/* It has no patch of its own. */
		HOOK_IS_GUEST = 2,
		/* It is no longer wanted. */
		HOOK_IS_IDLE = 4,
	} state;
};

enum semaphore_state { SEMAPHORE_DOWN, SEMAPHORE_RISING, SEMAPHORE_UP, SEMAPHORE_FALLING };

struct patched_site {
	struct hook hook;
	/* What the spec's operands are relative to. */
	uint64_t address;
	uint64_t semaphore_address;
	/* A change is noted before it is made, so that another rust_perf can tell if it was. */
	uint16_t semaphore_state;
	uint16_t semaphore_before;
	/* Of an allocator: its helpers, which may call another entry for it. */
	uint64_t helpers_start;
	uint64_t helpers_end;
	struct site_spec spec;
};

_Static_assert(sizeof(struct patched_site) <= UINT8_MAX * sizeof(uint64_t), "a hook's `words`");

enum { JUMP_HOOK_BYTES = offsetof(struct patched_site, spec.step) + sizeof(struct function_step) };

SHARED size_t hook_bytes(const struct hook *hook)
{
	return hook->words * sizeof(uint64_t);
}

SHARED bool hook_has_spec(const struct hook *hook)
{
	return hook_bytes(hook) > JUMP_HOOK_BYTES;
}

SHARED uint64_t semaphore_of(const struct hook *hook)
{
	return hook_has_spec(hook) ? ((const struct patched_site *)hook)->semaphore_address : 0;
}

#define NO_STUB UINT32_MAX

enum { MAX_EDIT_BYTES = 6, X86_LONG_JUMP = 0xe9, X86_SHORT_JUMP = 0xeb, X86_PAGE_BYTES = 4096 };

enum edit_kind {
	/* A no-op that was left for us. Threads may run it while it is changed. */
	EDIT_NO_OP,
	/* Nothing else depends on it, so it can be taken back alone. */
	EDIT_ALONE,
	EDIT_SHARED,
	/* A jump that lies outside the object, in a page that is mapped for such. */
	EDIT_RELAY,
	/* It changes nothing: a pun reads these bytes. */
	EDIT_NONE,
};

/* The kernel usually maps nothing below it. */
enum { LOWEST_ADDRESS = 0x10000 };

/* A page of relays ends in its own address, inverted. It stays mapped for later ones. */
enum { RELAY_MARK_AT = X86_PAGE_BYTES - sizeof(uint64_t) };

/* A change to the object's code. */
struct code_edit {
	uint64_t address;
	/* Of all the bytes that the change relies on. */
	uint32_t checksum;
	/* The place in the area that its last four bytes lead to. */
	uint32_t stub;
	uint16_t checked_bytes;
	uint8_t kind;
	uint8_t size;
	uint8_t before[MAX_EDIT_BYTES];
	uint8_t after[MAX_EDIT_BYTES];
};

/* Edits that are made and undone together, and their hooks. Both end where the next unit's begin.
 */
struct patch_unit {
	/* The code that was laid out for it, from `code_start`. */
	uint32_t start;
	uint32_t end;
	uint32_t first_edit;
	uint32_t first_hook;
	/* In a process: its edits were never made, or have been undone. */
	uint32_t is_out;
};

/* A fixup is the offset of a jump or operand that leads into the object; or this, of an address. */
#define FIXUP_IS_ADDRESS (1U << 31)

/* What the stubs' code from `offset` to the next row stands for, as an unwinder needs it. */
struct stub_row {
	uint32_t offset;
	/* From `code_start`. */
	uint32_t address;
	enum __attribute__((packed)) { ROW_COPY, ROW_JUMP, ROW_HOOK } kind;
	/* A call has been made, and its return address pushed. */
	bool is_in_call;
};

/* Then come the tables: edits, units and one to end them, rows and fixups. Then stubs and hooks. */
struct patch_file {
	/* What the area must lie within a jump's reach of. */
	uint64_t reach_start;
	uint64_t reach_end;
	uint64_t code_start;
	uint32_t code_bytes;
	/* The callee id of `code_start`, or 0. */
	uint32_t first_id;
	/* Of the table of hooks. */
	uint32_t version;
	uint32_t edit_count;
	uint32_t unit_count;
	uint32_t row_count;
	uint32_t fixup_count;
	uint32_t stub_bytes;
	/* In the area, at the start of a page. */
	uint32_t hooks_offset;
	uint32_t hook_bytes;
};

struct patch_parts {
	struct code_edit *edits;
	struct patch_unit *units;
	struct stub_row *rows;
	uint32_t *fixups;
	unsigned char *stubs;
	unsigned char *hooks;
};

SHARED struct patch_parts patch_parts_at(const struct patch_file *file, uintptr_t address)
{
	struct patch_parts parts = {.edits = (void *)(address + sizeof(*file))};

	parts.units = (void *)(parts.edits + file->edit_count);
	parts.rows = (void *)(parts.units + file->unit_count + 1);
	parts.fixups = (void *)(parts.rows + file->row_count);
	parts.stubs = (void *)(parts.fixups + file->fixup_count);
	parts.hooks = (void *)(((uintptr_t)parts.stubs + file->stub_bytes + 7) & ~(uintptr_t)7);
	return parts;
}

SHARED struct patch_parts patch_parts_of(const struct patch_file *file)
{
	return patch_parts_at(file, (uintptr_t)file);
}

SHARED uint32_t checksum_of_code(const unsigned char *code, size_t size)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum = (sum + code[i]) * 0x9e3779b1U;
	return sum;
}

/*
 * Adds to the distance in the four bytes at `place`: the end of an x86-64 instruction, or an arm64
 * branch.
 */
SHARED void lengthen_jump(bool is_arm64, unsigned char *place, uint64_t more)
{
	const uint32_t arm64_distance = 0x3ffffff;
	uint32_t word;

	__builtin_memcpy(&word, place, sizeof(word));
	word = is_arm64
		       ? (word & ~arm64_distance) | ((word + (uint32_t)(more / 4)) & arm64_distance)
		       : word + (uint32_t)more;
	__builtin_memcpy(place, &word, sizeof(word));
}

/* Makes those four bytes, which will lie at `from` and hold no distance yet, lead to `to`. */
SHARED void aim_jump(bool is_arm64, unsigned char *place, uint64_t from, uint64_t to)
{
	lengthen_jump(is_arm64, place, to - from - (is_arm64 ? 0 : sizeof(uint32_t)));
}

/* For a copy of the stubs that will lie at `address`, and an object that was moved by `bias`. */
SHARED void link_stubs(bool is_arm64, const struct patch_file *file, unsigned char *stubs,
		       uint64_t address, uint64_t bias)
{
	const uint32_t *fixups = patch_parts_of(file).fixups;

	for (uint32_t i = 0; i < file->fixup_count; i++) {
		unsigned char *place = stubs + (fixups[i] & ~FIXUP_IS_ADDRESS);
		uint64_t word;

		if (!(fixups[i] & FIXUP_IS_ADDRESS)) {
			lengthen_jump(is_arm64, place, bias - address);
			continue;
		}
		__builtin_memcpy(&word, place, sizeof(word));
		word += bias;
		__builtin_memcpy(place, &word, sizeof(word));
	}
}

SHARED uint64_t wanted_address(const struct hook *hook)
{
	return hook->address + (uint64_t)hook->shift;
}

SHARED void move_hook(struct hook *hook, uint64_t bias)
{
	struct patched_site *site = (struct patched_site *)hook;

	hook->address += bias;
	if (hook_bytes(hook) == sizeof(*hook))
		return;
	site->address += bias;
	site->helpers_start += bias;
	site->helpers_end += bias;
	site->semaphore_address += site->semaphore_address ? bias : 0;
}

SHARED void link_edit(bool is_arm64, const struct code_edit *edit, uint64_t stubs, uint64_t bias,
		      unsigned char bytes[static MAX_EDIT_BYTES])
{
	size_t distance_at = edit->size - sizeof(uint32_t);

	__builtin_memcpy(bytes, edit->after, MAX_EDIT_BYTES);
	if (edit->stub != NO_STUB)
		aim_jump(is_arm64, bytes + distance_at, bias + edit->address + distance_at,
			 stubs + edit->stub);
}

/* How far a hook's stub lowers the stack pointer. */
enum {
	X86_HOOK_FRAME_BYTES = 8 * (X86_RDI + 1) + 128,
	ARM64_HOOK_FRAME_BYTES = 16,
};
