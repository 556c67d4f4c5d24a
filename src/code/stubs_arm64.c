/*
 * A hook's stub frees two registers, and calls the agent's trampoline with the hook in x16. That
 * one's address is the handler of the first hook, which has no other use.
 */
#include <string.h>

#include "code/stub_writer.h"

enum { LINK_REGISTER = 30, BRANCH = 0x14000000, PAGE_BITS = 12 };

static uint32_t put_word(struct stub_writer *writer, uint32_t word)
{
	return put_code(writer, &word, sizeof(word));
}

static uint32_t put_hook(struct stub_writer *writer, struct hook_call call)
{
	put_word(writer, 0xa9bf7bf0); /* stp x16, x30, [sp, -16]! */

	uint32_t link = put_word(writer, 0x90000010); /* adrp x16 */

	put_word(writer, 0x91000210);		      /* add x16, x16 */
	put_word(writer, 0x90000000 | LINK_REGISTER); /* adrp x30 */
	put_word(writer, 0xf94003de);		      /* ldr x30, [x30] */
	put_word(writer, 0xd63f03c0);		      /* blr x30 */
	put_word(writer, 0xa8c17bf0);		      /* ldp x16, x30, [sp], 16 */
	return link;
}

static uint32_t page_distance(uint32_t from, uint32_t to)
{
	uint32_t pages = (to >> PAGE_BITS) - (from >> PAGE_BITS);

	return (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
}

static void link_hook(unsigned char *place, uint32_t at, uint32_t hook, uint32_t first_hook)
{
	uint32_t words[3];

	memcpy(words, place, sizeof(words));
	words[0] |= page_distance(at, hook);
	words[1] |= (hook & ((1 << PAGE_BITS) - 1)) << 10;
	words[2] |= page_distance(at + 2 * sizeof(*words), first_hook);
	memcpy(place, words, sizeof(words));
}

/* The same test, aimed past a branch that skips the rest. */
static uint32_t put_if(struct stub_writer *writer, const struct instruction *jump,
		       const unsigned char *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));

	uint32_t distance_mask = ((word & 0x7e000000) == 0x36000000 ? 0x3fff : 0x7ffff) << 5;

	put_word(writer, (word & ~distance_mask) | 2 << 5);
	return put_word(writer, BRANCH);
}

static void end_if(struct stub_writer *writer, uint32_t begun)
{
	aim_jump(true, writer->code.items + begun, begun, writer->code.count);
}

static void put_copy(struct stub_writer *writer, const struct instruction *instruction,
		     const unsigned char *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	if ((word & 0x1f000000) != 0x10000000) {
		put_word(writer, word);
		return;
	}

	/* adr or adrp becomes a load of the address, which a branch steps over. */
	uint64_t address = arm64_adr_target(word, instruction->address);

	put_word(writer, 0x58000000 | 2 << 5 | (word & 31));
	put_word(writer, BRANCH | 3);
	*VEC_PUSH(writer->fixups) = put_code(writer, &address, sizeof(address)) | FIXUP_IS_ADDRESS;
}

/* Through x16, which a call may change, and from which a guarded function accepts a branch. */
static void put_callee_jump(struct stub_writer *writer, const struct instruction *call,
			    const unsigned char *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	if (call->target) {
		put_jump(writer, &arm64_stubs, call->target, LINK_TO_CODE);
		return;
	}
	put_word(writer, 0xaa0003f0 | (word >> 5 & 31) << 16); /* mov x16 */
	put_word(writer, 0xd61f0200);			       /* br x16 */
}

const struct stub_machine arm64_stubs = {
	true, "\0\0\0\x14", 4, put_hook, link_hook, put_if, end_if, put_copy, put_callee_jump,
};
