#include "values/built_frame.h"

#include "core/machine.h"

enum { CALL_ALIGNMENT = 16, PROBED_BYTES = 4096 };

/* On x86-64. One of %rax takes room, and one of a register that a call preserves saves that. */
static enum {
	NO_PUSH,
	PUSH_THAT_SAVES,
	PUSH_OF_RAX,
	PUSH_OF_ARGUMENT
} kind_of_push(const unsigned char *bytes)
{
	bool is_extended = *bytes == 0x41;
	unsigned char opcode = bytes[is_extended];

	if (is_extended ? opcode >= 0x54 && opcode <= 0x57 : opcode == 0x53 || opcode == 0x55)
		return PUSH_THAT_SAVES;
	if (*bytes == 0x50)
		return PUSH_OF_RAX;
	/* All else that takes room is a `sub`, an `add` or a `lea`. */
	return *bytes == 0x48 && bytes[1] != 0xff ? NO_PUSH : PUSH_OF_ARGUMENT;
}

/*
 * A prologue of x86-64 saves registers and then takes room, with nothing between them but probes
 * of the stack. What comes after is for the arguments of a call.
 */
static bool is_of_prologue(const unsigned char *bytes, int64_t growth, bool follows_saving,
			   bool follows_probe)
{
	unsigned kind = kind_of_push(bytes);

	return IS_ARM64 || growth >= PROBED_BYTES ||
	       (kind != PUSH_OF_ARGUMENT &&
		(follows_saving || (follows_probe && kind != PUSH_THAT_SAVES)));
}

static bool makes_calls(const struct listing *listing)
{
	VEC_FOR (at, listing->code)
		if (at->flow == FLOW_CALL)
			return true;
	return false;
}

struct built_frame find_built_frame(struct code_map *map, struct code_part function)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	int64_t size = CALL_PUSHES_BYTES;
	bool follows_saving = true;
	bool follows_probe = false;

	code_map_decode(map, function, &listing);
	VEC_FOR (at, listing.code) {
		const unsigned char *bytes = listing_bytes(&listing, at->address);
		struct frame_address rule = code_map_frame_address(map, at->address + at->length);
		int64_t growth = rule.offset - size;

		if (!rule.is_known || at == VEC_LAST(listing.code))
			break;
		if (rule.dwarf_base == DWARF_FRAME_POINTER)
			return (struct built_frame){FRAME_POINTER, CALL_PUSHES_BYTES - rule.offset};
		/* A loop that probes the stack has another base for a while. */
		if (rule.dwarf_base != DWARF_STACK_POINTER || growth == 0) {
			follows_saving = size == CALL_PUSHES_BYTES;
			follows_probe |= rule.dwarf_base != DWARF_STACK_POINTER;
			continue;
		}
		if (growth < 0 || !is_of_prologue(bytes, growth, follows_saving, follows_probe))
			break;
		size = rule.offset;
		follows_saving = kind_of_push(bytes) == PUSH_THAT_SAVES;
		follows_probe = growth >= PROBED_BYTES;
	}
	/* The padding for an odd number of arguments may have been taken with the frame. */
	if (size > CALL_ALIGNMENT && makes_calls(&listing))
		size -= size % CALL_ALIGNMENT;
	return (struct built_frame){size > CALL_PUSHES_BYTES ? STACK_POINTER : NO_REGISTER,
				    CALL_PUSHES_BYTES - size};
}
