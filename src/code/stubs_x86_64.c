/*
 * A hook's stub steps over the red zone, stores the registers that the hook names in the order of
 * site.h, and calls its handler, which finds the hook by the distance in that call. Handlers save
 * what they use themselves, which is no vector register.
 */
#include <string.h>

#include "code/stub_writer.h"

/* lea BYTES(%rsp), %rsp, which leaves the flags alone. */
static void put_stack_move(struct stub_writer *writer, int32_t bytes)
{
	put_code(writer, "\x48\x8d\xa4\x24", 4);
	put_code(writer, &bytes, sizeof(bytes));
}

/* mov between a register and 8 * NUMBER(%rsp) */
static void put_transfer(struct stub_writer *writer, unsigned number, uint8_t opcode)
{
	static const uint8_t encodings[] = {15, 14, 13, 12, 5, 3, 11, 10, 9, 8, 0, 1, 2, 6, 7};
	uint8_t encoding = encodings[number];
	const uint8_t code[] = {encoding < 8 ? 0x48 : 0x4c, opcode, 0x44 | (encoding & 7) << 3,
				0x24, 8 * number};

	put_code(writer, code, sizeof(code));
}

static uint32_t put_hook(struct stub_writer *writer, struct hook_call call)
{
	enum { STORE = 0x89, LOAD = 0x8b };
	int32_t frame_bytes = X86_HOOK_FRAME_BYTES - (call.is_in_call ? (int)sizeof(uint64_t) : 0);

	put_stack_move(writer, -frame_bytes);
	for (unsigned number = 0; number <= X86_RDI; number++)
		if ((call.registers >> number & 1) || (number == X86_RAX && call.keeps_flags))
			put_transfer(writer, number, STORE);
	/* lahf and seto, and their undoing, take a tenth of the time of pushf and popf. */
	if (call.keeps_flags)
		put_code(writer, "\x9f\x0f\x90\xc0", 4);

	uint32_t link = put_code(writer, "\xff\x15\0\0\0\0", 6) + 2;

	if (call.keeps_flags) {
		put_code(writer, "\x04\x7f\x9e", 3);
		put_transfer(writer, X86_RAX, LOAD);
	}
	put_stack_move(writer, frame_bytes);
	return link;
}

static void link_hook(unsigned char *place, uint32_t at, uint32_t hook, uint32_t first_hook)
{
	aim_jump(false, place, at, hook);
}

static uint32_t put_if(struct stub_writer *writer, const struct instruction *jump,
		       const unsigned char *bytes)
{
	const uint8_t opposite[] = {0x0f, 0x80 | ((jump->condition & 15) ^ 1), 0, 0, 0, 0};

	return put_code(writer, opposite, sizeof(opposite)) + 2;
}

static void end_if(struct stub_writer *writer, uint32_t begun)
{
	aim_jump(false, writer->code.items + begun, begun, writer->code.count);
}

static void put_copy(struct stub_writer *writer, const struct instruction *instruction,
		     const unsigned char *bytes)
{
	uint32_t at = put_code(writer, bytes, instruction->length) + instruction->distance_at;
	size_t following = instruction->length - instruction->distance_at - sizeof(int32_t);

	if (!instruction->distance_at)
		return;
	memset(writer->code.items + at, 0, sizeof(int32_t));
	*VEC_PUSH(writer->links) =
		(struct stub_link){at, LINK_TO_DATA, instruction->target - following};
}

/* A push of the word that a short jump steps over. */
void x86_put_return_address(struct stub_writer *writer, uint64_t address)
{
	put_code(writer, "\xeb\x08", 2);
	*VEC_PUSH(writer->fixups) = put_code(writer, &address, sizeof(address)) | FIXUP_IS_ADDRESS;
	put_code(writer, "\xff\x35\xf2\xff\xff\xff", 6);
}

static void put_callee_jump(struct stub_writer *writer, const struct instruction *call,
			    const unsigned char *bytes)
{
	enum { CALL_TO_JUMP = 0x10 ^ 0x20 };

	if (call->target && !call->touches_target) {
		put_jump(writer, &x86_stubs, call->target, LINK_TO_CODE);
		return;
	}

	size_t opcode_at =
		writer->code.count +
		(size_t)((const unsigned char *)memchr(bytes, 0xff, call->length) - bytes);

	put_copy(writer, call, bytes);
	writer->code.items[opcode_at + 1] ^= CALL_TO_JUMP;
}

const struct stub_machine x86_stubs = {
	false, "\xe9\0\0\0\0", 5, put_hook, link_hook, put_if, end_if, put_copy, put_callee_jump,
};
