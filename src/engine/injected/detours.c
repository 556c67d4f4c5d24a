/*
 * A detour goes in and out while all threads run, and a write through /proc/PID/mem is atomic only
 * for one byte. So we choose the byte first, and map the thunk wherever the change then leads:
 *
 * - In a pointer or a direct call, it is a high byte of the address or the distance.
 * - At a function's entry, the first byte becomes the opcode of a jump, and the four behind it
 * serve as the distance just as they are (instruction punning). A thread that is past the first
 *   instruction so finds the others unchanged.
 *
 * A detour is noted in the directory before its byte changes, and the byte itself tells whether it
 * is in. Neither a thunk nor the code of a runtime is ever unmapped, so a thread that has read the
 * changed byte may take as long as it likes.
 */
#include "engine/injected/detours.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "core/machine.h"
#include "engine/injected/runtime_image.h"
#include "process/remote/leaving.h"

enum {
	/* Left free for the main thread's stack to grow into. */
	STACK_ROOM_BYTES = 1 << 30,
	/* A change in a lower one would not lead out of the object. */
	LOWEST_CHANGED_BYTE = 2,
	MOST_TRIES_OF_A_PLACE = 8,
	X86_JUMP = 0xe9,
};

static struct address_range pages_of_thunk(uint64_t thunk)
{
	uint64_t page_bytes = (uint64_t)getpagesize();

	return (struct address_range){thunk / page_bytes * page_bytes,
				      roundup(thunk + THUNK_BYTES, page_bytes)};
}

static bool has_room_for(const mapping_list *mappings, uint64_t thunk)
{
	struct address_range pages = pages_of_thunk(thunk);
	bool is_below_stack = false;
	/* The stack cannot grow past another mapping anyway. */
	bool is_shielded = false;

	VEC_FOR (mapping, *mappings) {
		if (mapping->start < pages.end && pages.start < mapping->end)
			return false;
		if (strcmp(mapping->path, "[stack]") == 0)
			is_below_stack =
				thunk < mapping->start &&
				(is_shielded || mapping->start - thunk >= STACK_ROOM_BYTES);
		is_shielded |= mapping->start > thunk;
	}
	return thunk >= LOWEST_ADDRESS && is_below_stack;
}

/*
 * Sets `after` and `thunk` to a call's choice of that number, and returns false past the last. The
 * byte is lowered, and wraps around: so places below the code come first, and then the furthest
 * above it, since a heap may grow from its end. A choice that cannot be used has the thunk 0.
 */
static bool choose_change(struct unwinder_call *call, unsigned number)
{
	struct detour *detour = &call->detour;
	unsigned byte = detour->size - 1U - number / UINT8_MAX;

	if (call->interception == INTERCEPTED_AT_ENTRY) {
		detour->after = (detour->before & ~(uint64_t)UINT8_MAX) | X86_JUMP;
		detour->thunk = branch_target(detour->address, detour->after);
		return number == 0;
	}
	if (byte < LOWEST_CHANGED_BYTE)
		return false;
	detour->after = detour->before;
	((uint8_t *)&detour->after)[byte] -= (uint8_t)(number % UINT8_MAX + 1);
	if (call->interception == INTERCEPTED_AT_POINTER)
		detour->thunk = detour->after < detour->before ? detour->after : 0;
	else if (is_direct_call(detour->after))
		detour->thunk = branch_target(detour->address, detour->after);
	else
		detour->thunk = 0;
	return true;
}

static bool map_thunk(struct injection *injection, struct unwinder_call *call)
{
	int tries = 0;

	for (unsigned number = 0; tries < MOST_TRIES_OF_A_PLACE && choose_change(call, number);
	     number++) {
		struct address_range pages = pages_of_thunk(call->detour.thunk);

		if (!call->detour.thunk ||
		    !has_room_for(&injection->remote->mappings, call->detour.thunk))
			continue;
		if (map_in_process(injection, pages.start, pages.end - pages.start,
				   PROT_READ | PROT_EXEC, 0,
				   &(struct error){0}) == (long)pages.start)
			return true;
		if (errno != EEXIST)
			break;
		tries++;
	}
	return false;
}

void detours_map(struct injection *injection, const struct unwinder_calls *calls)
{
	struct directory *directory = &injection->directory;

	/* The runtime has just been mapped, and may cover some of the choices. */
	proc_mappings(injection->remote->pid, &injection->remote->mappings);
	memcpy(directory->unwinder_callbacks, calls->callbacks, sizeof(calls->callbacks));
	SAVE_ENTRY(injection, &directory->unwinder_callbacks);
	for (size_t kind = 0; kind < DETOUR_KINDS; kind++) {
		struct unwinder_call call = calls->by_kind[kind];

		if (directory->detours[kind].address || call.interception == NOT_INTERCEPTED ||
		    !map_thunk(injection, &call))
			continue;
		directory->detours[kind] = call.detour;
		SAVE_ENTRY(injection, &directory->detours[kind]);
	}
}

/* The runtime's function gets two more arguments: the directory, and the real function. */
struct thunk_values {
	uint64_t directory;
	uint64_t real;
	uint64_t function;
};

static unsigned char *put_with_operand(unsigned char *at, const char *opcode, size_t opcode_bytes,
				       uint64_t operand)
{
	return mempcpy(mempcpy(at, opcode, opcode_bytes), &operand, sizeof(operand));
}

static void put_x86_thunk(unsigned char *code, const struct detour *detour,
			  struct thunk_values values)
{
	unsigned char *at = code;

	at = put_with_operand(at, "\x48\xba", 2, values.directory); /* movabs %rdx */
	at = put_with_operand(at, "\x48\xb9", 2, values.real);	    /* movabs %rcx */
	at = put_with_operand(at, "\x49\xbb", 2, values.function);  /* movabs %r11 */
	memcpy(at, (uint8_t[]){0x41, 0xff, 0xe3}, 3);		    /* jmp *%r11 */
	if (!detour->displaced_bytes)
		return;
	at = mempcpy(code + THUNK_TRAMPOLINE_OFFSET, &detour->before,
		     MIN(detour->displaced_bytes, sizeof(detour->before)));
	/* jmp *0(%rip) */
	put_with_operand(at, "\xff\x25\0\0\0\0", 6, detour->destination + detour->displaced_bytes);
}

static void put_arm64_thunk(unsigned char *code, struct thunk_values values)
{
	static const uint32_t words[] = {
		0x58000082, /* ldr x2, directory */
		0x580000a3, /* ldr x3, real */
		0x580000d0, /* ldr x16, function */
		0xd61f0200, /* br x16 */
	};

	memcpy(mempcpy(code, words, sizeof(words)), &values, sizeof(values));
}

/* Only once: a thread may still be in it from an earlier time. */
static bool write_thunk(struct injection *injection, struct detour *detour, uint64_t function)
{
	unsigned char code[THUNK_BYTES] = {0};
	struct thunk_values values = {injection->address,
				      detour->displaced_bytes
					      ? detour->thunk + THUNK_TRAMPOLINE_OFFSET
					      : detour->destination,
				      function};

	if (detour->is_thunk_written)
		return true;
	if (IS_ARM64)
		put_arm64_thunk(code, values);
	else
		put_x86_thunk(code, detour, values);
	detour->is_thunk_written =
		remote_write(injection->remote, detour->thunk, code, sizeof(code));
	return detour->is_thunk_written && SAVE_ENTRY(injection, detour);
}

/* It does nothing unless the bytes are `from`: they may be `to` already, or another tool's. */
static void change_byte(const struct remote *remote, const struct detour *detour, uint64_t from,
			uint64_t to)
{
	uint64_t now = 0;

	if (from == to || detour->size > sizeof(now) ||
	    !remote_read(remote, detour->address, &now, detour->size) || now != from)
		return;

	unsigned byte = (unsigned)__builtin_ctzll(from ^ to) / 8;

	remote_write(remote, detour->address + byte, (const uint8_t *)&to + byte, 1);
}

static bool is_in_the_way(const struct detour *detour, const struct patch_file *file, uint64_t bias)
{
	const struct code_edit *edits = patch_parts_of(file).edits;

	for (const struct code_edit *edit = edits; edit < edits + file->edit_count; edit++)
		if (bias + edit->address < detour->address + detour->size &&
		    detour->address < bias + edit->address + edit->checked_bytes)
			return true;
	return false;
}

/* A trampoline jumps back to the second instruction, which a patch is about to overwrite. */
static bool await_trampoline(struct injection *injection, const struct detour *detour)
{
	address_ranges ranges = {0};

	*VEC_ADD(ranges) = (struct address_range){detour->thunk, detour->thunk + THUNK_BYTES};
	FOR_EACH_ENTRY (instance, injection->directory.instances)
		if (instance->image)
			*VEC_ADD(ranges) = (struct address_range){
				instance->image, instance->image + instance->code_bytes};

	bool has_left = threads_have_left(injection->remote, &ranges);

	VEC_FREE(ranges);
	return has_left;
}

int detours_apply(struct injection *injection, unsigned instance, const struct patch_file *file,
		  uint64_t bias, struct error *err)
{
	uint64_t image = injection->directory.instances[instance].image;
	const uint64_t functions[DETOUR_KINDS] = {
		[DETOUR_FIND_OBJECT] = HANDLER_AT(image, find_object),
		[DETOUR_ITERATE_PHDR] = HANDLER_AT(image, iterate_phdr),
	};

	for (size_t kind = 0; kind < DETOUR_KINDS; kind++) {
		struct detour *detour = &injection->directory.detours[kind];

		if (!detour->address)
			continue;
		if (!is_in_the_way(detour, file, bias)) {
			if (!injection->directory.instances[instance].is_preloaded &&
			    write_thunk(injection, detour, functions[kind]))
				change_byte(injection->remote, detour, detour->before,
					    detour->after);
			continue;
		}
		change_byte(injection->remote, detour, detour->after, detour->before);
		if (!detour->displaced_bytes || !detour->is_thunk_written)
			continue;
		remote_serialise(injection->remote);
		if (!await_trampoline(injection, detour))
			return fail_with(err, "try again, or leave that function out",
					 "a thread of process %d stays in dl_iterate_phdr",
					 injection->remote->pid);
	}
	return 0;
}

void detours_undo_if_unused(struct injection *injection)
{
	FOR_EACH_AREA (entry, &injection->directory)
		if (area_may_run(entry) &&
		    !injection->directory.instances[entry->owner % MAX_INSTANCES].is_preloaded)
			return;
	FOR_EACH_ENTRY (detour, injection->directory.detours)
		change_byte(injection->remote, detour, detour->after, detour->before);
}
