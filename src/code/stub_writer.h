/* The machine code of stubs, as it is written, and each machine's way to write it. */
#pragma once

#include "base/int_map.h"
#include "code/instruction.h"
#include "core/patch_file.h"

/* Four bytes of a stub, as lengthen_jump takes them, that are yet to be aimed. */
struct stub_link {
	uint32_t at;
	/* A jump goes to the copy of its instruction, if there is one. */
	enum { LINK_TO_CODE, LINK_PAST_ENTRY, LINK_TO_DATA } kind;
	/* Less the bytes of the instruction that follow the four. */
	uint64_t target;
};

struct stub_writer {
	VEC(unsigned char) code;
	VEC(struct stub_link) links;
	VEC(uint32_t) fixups;
};

struct hook_call {
	/* A bit for each register to store. */
	uint32_t registers;
	bool keeps_flags;
	bool is_in_call;
};

struct stub_machine {
	bool is_arm64;
	/* A jump with no distance, which lies in its last four bytes. */
	const char *jump;
	uint8_t jump_bytes;
	/* Returns the place for link_hook. */
	uint32_t (*put_hook)(struct stub_writer *writer, struct hook_call call);
	/* `place` will lie at offset `at` of the area. */
	void (*link_hook)(unsigned char *place, uint32_t at, uint32_t hook, uint32_t first_hook);
	/* What follows runs only if the jump would be taken, up to end_if with the result. */
	uint32_t (*put_if)(struct stub_writer *writer, const struct instruction *jump,
			   const unsigned char *bytes);
	void (*end_if)(struct stub_writer *writer, uint32_t begun);
	/* For all but calls and direct jumps. */
	void (*put_copy)(struct stub_writer *writer, const struct instruction *instruction,
			 const unsigned char *bytes);
	/* Goes where a call would, whose return address is in place. */
	void (*put_callee_jump)(struct stub_writer *writer, const struct instruction *call,
				const unsigned char *bytes);
};

extern const struct stub_machine x86_stubs;
/* For a call that is moved. */
void x86_put_return_address(struct stub_writer *writer, uint64_t address);
extern const struct stub_machine arm64_stubs;

/* Returns where they begin. */
static inline uint32_t put_code(struct stub_writer *writer, const void *bytes, size_t size)
{
	if (writer->code.count + size >= writer->code.capacity)
		(void)VEC_RESERVE(writer->code, size + 1);
	if (size > 0)
		__builtin_memcpy(writer->code.items + writer->code.count, bytes, size);
	writer->code.count += size;
	return (uint32_t)(writer->code.count - size);
}

static inline void put_jump(struct stub_writer *writer, const struct stub_machine *machine,
			    uint64_t target, int kind)
{
	put_code(writer, machine->jump, machine->jump_bytes);
	*VEC_PUSH(writer->links) =
		(struct stub_link){(uint32_t)(writer->code.count - sizeof(uint32_t)), kind, target};
}
