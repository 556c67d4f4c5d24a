/* The machine code around the hooks of function calls. calls_x86_64.c explains the unwind
 * rule. */
#include "agent/calls/call_hooks.h"
#include "agent/calls/calls.h"
#include "agent/machine/stub.h"

void return_trampoline(void);

/* A stub is `adr x30, .; b return_trampoline`, and then the distance to its edge. */
/* clang-format off */
__asm__(".section .bss.return_stubs, \"aw\", %nobits\n"
	".balign 65536\n"
	".globl return_stubs, edges\n"
	".hidden return_stubs, edges\n"
	"	.cfi_startproc simple\n"
	/* libgcc finds a signal's frame by this address, so it is not set off for a handler's stub,
	 * which leads to `mov x8, 139`.
	 * def_cfa_expression: breg30 0; dup; plus_uconst 8; deref_size 4; plus; deref; deref_size 4;
	 * const4u 0xd2801168; ne; breg30 12; deref_size 1; mul; breg31 0; plus */
	"	.cfi_escape 0x0f, 25, 0x8e, 0, 0x12, 0x23, 8, 0x94, 4, 0x22, 0x06, 0x94, 4,"
	" 0x0c, 0x68, 0x11, 0x80, 0xd2, 0x2e, 0x8e, 12, 0x94, 1, 0x1e, 0x8f, 0, 0x22\n"
	/* val_expression sp: breg31 0 */
	"	.cfi_escape 0x16, 31, 2, 0x8f, 0\n"
	/* expression x30: breg30 0; dup; plus_uconst 8; deref_size 4; plus */
	"	.cfi_escape 0x10, 30, 8, 0x8e, 0, 0x12, 0x23, 8, 0x94, 4, 0x22\n"
	"return_stubs:\n"
	"	.skip " TEXT_OF(MAX_EDGES) " * " TEXT_OF(RETURN_STUB_BYTES) "\n"
	"	.cfi_endproc\n"
	"edges:\n"
	"	.skip " TEXT_OF(MAX_EDGES) " * 32\n");

/* Calls a hook with the slot of x30 in a frame record, and keeps the arguments and results. */
#define WITH_FRAME(hook) \
	"	stp x29, x30, [sp, -96]!\n" \
	"	.cfi_def_cfa_offset 96\n	.cfi_offset x29, -96\n	.cfi_offset x30, -88\n" \
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8\n	str x\\n, [sp, 16 + 8 * \\n]\n	.endr\n" \
	"	add x0, sp, 8\n" \
	"	bl " hook "\n" \
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8\n	ldr x\\n, [sp, 16 + 8 * \\n]\n	.endr\n" \
	"	ldp x29, x30, [sp], 96\n" \
	"	.cfi_def_cfa_offset 0\n	.cfi_restore x29\n	.cfi_restore x30\n"

#define JUMP_THROUGH(pointer) "	adrp x16, " pointer "\n	ldr x16, [x16, :lo12:" pointer "]\n	br x16\n"

ASSEMBLY_FUNCTION("return_trampoline", WITH_FRAME("on_return") "	ldr w16, [x30, 8]\n	ldr x30, [x30, x16]\n	ret\n");
ASSEMBLY_FUNCTION("gate_to_mcount", "	b on_mcount\n");
ASSEMBLY_FUNCTION("hooked_dlopen", WITH_FRAME("on_caller_check") JUMP_THROUGH("real_dlopen"));
ASSEMBLY_FUNCTION("hooked_dlsym", WITH_FRAME("on_caller_check") JUMP_THROUGH("real_dlsym"));
/* clang-format on */

/* The kernel makes the instruction cache see these when their page turns executable. */
void return_stub_write(unsigned char *stub, const uintptr_t *return_address, uint8_t frame_offset)
{
	uint32_t *words = (uint32_t *)stub;

	words[0] = 0x1000001e;
	words[1] = branch_between(stub + 4, return_trampoline);
	words[2] = (uint32_t)((uintptr_t)return_address - (uintptr_t)stub);
	words[3] = frame_offset;
}

bool has_shadow_stack(void)
{
	enum { GET_SHADOW_STACK_STATUS = 74, SHADOW_STACK_IS_ON = 1 };
	uint64_t status = 0;

	safe_syscall(SYS_prctl, GET_SHADOW_STACK_STATUS, (long)&status, 0, 0, 0);
	return status & SHADOW_STACK_IS_ON;
}

/* The calls that a frame made have its frame pointer as their place. */
uintptr_t position_after_jump(const void *jump_buffer)
{
	enum { FRAME_POINTER_AT = 10 };

	return ((const uintptr_t *)jump_buffer)[FRAME_POINTER_AT] + sizeof(uintptr_t);
}

uintptr_t position_after_landing(struct _Unwind_Context *context)
{
	return unwinder.get_register(context, 29) + sizeof(uintptr_t);
}
