#include "agent/machine/stub.h"

#include "agent/runtime/text.h"

/* clang-format off */
ASSEMBLY_FUNCTION("exec_thunks",
	"	.irp number, " EXEC_THUNK_NUMBERS "\n"
	"	.balign " TEXT_OF(EXEC_THUNK_BYTES) "\n"
	"	mov x17, \\number\n"
	"	b 1f\n"
	"	.endr\n"
	"1:	stp x17, x30, [sp, -80]!\n"
	"	.cfi_def_cfa_offset 80\n	.cfi_offset x30, -72\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n	str x\\n, [sp, 16 + 8 * \\n]\n	.endr\n"
	"	mov x0, x17\n"
	"	add x1, sp, 16\n"
	"	bl before_exec\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n	ldr x\\n, [sp, 16 + 8 * \\n]\n	.endr\n"
	"	ldp x17, x30, [sp], 80\n"
	"	.cfi_def_cfa_offset 0\n	.cfi_restore x30\n"
	"	adrp x16, real_exec_functions\n"
	"	add x16, x16, :lo12:real_exec_functions\n"
	"	ldr x16, [x16, x17, lsl 3]\n"
	"	br x16\n");
/* clang-format on */

uintptr_t saved_argument(const uintptr_t *saved, size_t index)
{
	return saved[index];
}

#define RETURN 0xd65f03c0U
#define BRANCH_TARGET 0xd503245fU

void publish_code(unsigned char *start, size_t size)
{
	__builtin___clear_cache((char *)start, (char *)start + size);
}

/* The architecture allows that only between branches, no-ops and a few more. */
bool can_write_at_once(const unsigned char *place, size_t size)
{
	return false;
}

void write_code(unsigned char *place, const unsigned char *bytes, size_t size)
{
	uint32_t word;

	put_bytes(&word, bytes, sizeof(word));
	__atomic_store_n((uint32_t *)place, word, __ATOMIC_RELEASE);
	publish_code(place, sizeof(word));
}

void write_no_op_step(unsigned char *site, const unsigned char *bytes, int step)
{
	write_code(site, bytes, PATCH_BYTES);
}

unsigned char *empty_function_body(unsigned char *function, const void *hook)
{
	unsigned char *body = function + (*(uint32_t *)function == BRANCH_TARGET ? PATCH_BYTES : 0);

	return *(uint32_t *)body == RETURN &&
			       __builtin_labs((const unsigned char *)hook - body) < JUMP_REACH_BYTES
		       ? body
		       : NULL;
}

void write_jump(unsigned char *at, const void *destination)
{
	uint32_t branch = branch_between(at, destination);

	write_code(at, (const unsigned char *)&branch, sizeof(branch));
}
