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

struct hook_link {
	uint32_t at;
	/* Among the hooks. */
	uint32_t offset;
};

struct stub_writer {
	VEC(unsigned char) code;
	VEC(struct stub_link) links;
	VEC(struct hook_link) hook_links;
	VEC(uint32_t) fixups;
};

struct hook_call {
	uint32_t offset;
	/* A bit for each one to store. */
	uint32_t registers;
	bool keeps_flags;
	bool is_in_call;
};

struct stub_machine {
	bool is_arm64;
	/* A jump with no distance, which lies in its last four bytes. */
	const char *jump;
	uint8_t jump_bytes;
	void (*put_hook)(struct stub_writer *writer, struct hook_call call);
	void (*link_hook)(unsigned char *code, uint32_t at, uint32_t hook, uint32_t first_hook);
	/* What follows runs only if the jump would be taken, up to end_if with the result. */
	uint32_t (*put_if)(struct stub_writer *writer, const struct instruction *jump,
			   const unsigned char *bytes);
	void (*end_if)(struct stub_writer *writer, uint32_t begun);
	/* For all but calls and direct jumps. */
	void (*put_copy)(struct stub_writer *writer, const struct instruction *instruction,
			 const unsigned char *bytes);
};

extern const struct stub_machine x86_stubs;
extern const struct stub_machine arm64_stubs;

/* Returns where they begin. */
static inline uint32_t put_code(struct stub_writer *writer, const void *bytes, size_t size)
{
	__builtin_memcpy(VEC_RESERVE(writer->code, size), bytes, size);
	writer->code.count += size;
	return (uint32_t)(writer->code.count - size);
}
