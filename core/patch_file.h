/*
 * What rust_perf sends the agent for one executable or library: finished machine code, and where to
 * link it in. Addresses are as the file is linked.
 *
 * The stubs and then the hooks are copied to one mapping near the object, the area. A stub calls a
 * hook's handler, runs the instructions that its patch displaced, and jumps back.
 */
#pragma once

#include "core/site.h"

enum hook_kind {
	/* These two are a `struct patched_site`. */
	HOOK_PROBE,
	HOOK_FUNCTION_WITH_SPEC,
	/* The entry or an exit of a timed function, with no argument to read. */
	HOOK_FUNCTION,
	/* The same of a recorded one. The second is a `struct patched_site`, for a computed jump.
	 */
	HOOK_CALL,
	HOOK_CALL_WITH_SPEC,
	/* A `struct patched_site` too. */
	HOOK_ALLOCATOR,
	/* Beside one of the program's own system calls. */
	HOOK_GUARD,
};

enum guard_kind { GUARD_BEFORE_CALL, GUARD_BEFORE_CLONE, GUARD_AFTER_CLONE };

struct hook {
	/* Set by the agent. */
	void (*handler)(void);
	/* The hook sees the registers as they are before this instruction. */
	uint64_t address;
	/* The span, or of a recorded function the callee id. */
	uint32_t id;
	uint8_t kind;
	/* As in `struct function_step`. A hook has one of the first two. */
	uint8_t is_entry : 1;
	uint8_t exit : 3;
	uint8_t is_tail_callee : 1;
	/* Its span was shed, and it has nothing more to do. */
	uint8_t is_idle : 1;
	/* What the function has pushed by then. */
	uint8_t pushed_bytes;
	union {
		uint8_t call_marks;
		uint8_t guard;
	};
};

struct patched_site {
	struct hook hook;
	/* What the spec's operands are relative to. */
	uint64_t address;
	uint64_t semaphore_address;
	/* For a recorded function: a jump into this range leads to another that is recorded.
	 * For an allocator: its helpers, which may call another entry for it. */
	uint64_t recorded_start;
	uint64_t recorded_end;
	struct site_spec spec;
};

SHARED bool hook_has_spec(const struct hook *hook)
{
	return hook->kind != HOOK_FUNCTION && hook->kind != HOOK_CALL && hook->kind != HOOK_GUARD;
}

SHARED size_t hook_bytes(const struct hook *hook)
{
	return hook_has_spec(hook) ? sizeof(struct patched_site) : sizeof(struct hook);
}

#define NO_STUB UINT32_MAX

enum { MAX_EDIT_BYTES = 6 };

enum edit_kind {
	/* A no-op that was left for us. Threads may run it while it is changed. */
	EDIT_NO_OP,
	/* Nothing else depends on it, so it can be taken back alone. */
	EDIT_ALONE,
	EDIT_SHARED,
};

/* A change to the object's code. */
struct code_edit {
	uint64_t address;
	/* Of all the bytes that the change relies on. */
	uint32_t checksum;
	uint32_t checked_bytes;
	/* The place in the area that its last four bytes lead to. */
	uint32_t stub;
	/* The hooks that its stub calls, as offsets among the hooks. */
	uint32_t first_hook;
	uint32_t end_of_hooks;
	/* Edits of one unit are made together, or not at all. */
	uint32_t unit;
	uint8_t kind;
	uint8_t size;
	uint8_t before[MAX_EDIT_BYTES];
	uint8_t after[MAX_EDIT_BYTES];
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

/* Then come the edits, the rows, the fixups, the stubs and the hooks. */
struct patch_file {
	/* What the area must lie within a jump's reach of. */
	uint64_t reach_start;
	uint64_t reach_end;
	uint64_t code_start;
	uint32_t edit_count;
	uint32_t row_count;
	uint32_t fixup_count;
	uint32_t stub_bytes;
	/* In the area, at the start of a page. */
	uint32_t hooks_offset;
	uint32_t hook_bytes;
};

struct patch_parts {
	const struct code_edit *edits;
	const struct stub_row *rows;
	const uint32_t *fixups;
	const unsigned char *stubs;
	const unsigned char *hooks;
};

SHARED struct patch_parts patch_parts_of(const struct patch_file *file)
{
	struct patch_parts parts = {.edits = (const void *)(file + 1)};

	parts.rows = (const void *)(parts.edits + file->edit_count);
	parts.fixups = (const void *)(parts.rows + file->row_count);
	parts.stubs = (const void *)(parts.fixups + file->fixup_count);
	parts.hooks = parts.stubs + file->stub_bytes;
	return parts;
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

SHARED void move_hook(struct hook *hook, uint64_t bias)
{
	struct patched_site *site = (struct patched_site *)hook;

	hook->address += bias;
	if (!hook_has_spec(hook))
		return;
	site->address += bias;
	site->recorded_start += bias;
	site->recorded_end += bias;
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
