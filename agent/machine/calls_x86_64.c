/* The machine code around the hooks of function calls. */
#include <sys/syscall.h>

#include "agent/calls/call_hooks.h"
#include "agent/calls/calls.h"
#include "agent/machine/stub.h"

_Static_assert(sizeof(struct edge) == 32, "the size of `edges` below");
_Static_assert(offsetof(struct call_filter_state, scope_depth) == 0 && SCOPE_HINTS == 1 << 16 &&
		       SCOPE_HINT_SHIFT == 4,
	       "gate_to_mcount");

/*
 * A stub is `call on_return; jmp *edge(%rip)`. One unwind rule serves them all: the return address
 * lies where the jump of the current stub points.
 *
 * libgcc tells frames apart by their canonical frame address, and would take a stub, which has no
 * size, for the frame that catches. So that address is set off by the stub's byte 12, and the stack
 * pointer gets a rule of its own. For libunwind, which ignores that rule, the byte is 0.
 */
/* clang-format off */
__asm__(".section .bss.return_stubs, \"aw\", @nobits\n"
	".balign 4096\n"
	".globl return_stubs, edges\n"
	".hidden return_stubs, edges\n"
	"rust_perf_return_stub:\n"
	"	.cfi_startproc simple\n"
	/* def_cfa_expression: breg16 0; const1s -16; and; plus_uconst 12; deref_size 1; breg7 0; plus */
	"	.cfi_escape 0x0f, 12, 0x80, 0, 0x09, 0xf0, 0x1a, 0x23, 12, 0x94, 1, 0x77, 0, 0x22\n"
	/* val_expression %rsp: breg7 0 */
	"	.cfi_escape 0x16, 7, 2, 0x77, 0\n"
	/* expression %rip: breg16 0; const1s -16; and; dup; plus_uconst 7; deref_size 4; plus;
	 * plus_uconst 11 */
	"	.cfi_escape 0x10, 16, 13, 0x80, 0, 0x09, 0xf0, 0x1a, 0x12, 0x23, 7, 0x94, 4, 0x22, 0x23, 11\n"
	"return_stubs:\n"
	"	.skip " TEXT_OF(MAX_EDGES) " * " TEXT_OF(RETURN_STUB_BYTES) "\n"
	"	.cfi_endproc\n"
	".size rust_perf_return_stub, . - return_stubs\n"
	"edges:\n"
	"	.skip " TEXT_OF(MAX_EDGES) " * 32\n");

ASSEMBLY_FUNCTION("gate_to_mcount",
	 "	mov %rax, -8(%rsp)\n"
	 "	mov this_filter@gottpoff(%rip), %rax\n"
	 "	cmpq $0, %fs:(%rax)\n"
	 "	jne 1f\n"
	 "	mov %rcx, -16(%rsp)\n"
	 "	mov (%rsp), %eax\n"
	 "	shr $4, %eax\n"
	 "	movzwl %ax, %eax\n"
	 "	lea scope_hints(%rip), %rcx\n"
	 "	cmpb $0, (%rcx, %rax)\n"
	 "	mov -16(%rsp), %rcx\n"
	 "	jne 1f\n"
	 "	mov -8(%rsp), %rax\n"
	 "	ret\n"
	 "1:	mov -8(%rsp), %rax\n"
	 "	jmp on_mcount\n");

/* These search from their caller's object, so they must be reached with its return address. */
ASSEMBLY_FUNCTION("hooked_dlopen", "	call on_caller_check\n	jmp *real_dlopen(%rip)\n");
ASSEMBLY_FUNCTION("hooked_dlsym", "	call on_caller_check\n	jmp *real_dlsym(%rip)\n");
/* clang-format on */

void return_stub_write(unsigned char *stub, const uintptr_t *return_address, uint8_t frame_offset)
{
	int32_t to_hook = (int32_t)((uintptr_t)on_return - (uintptr_t)(stub + 5));
	int32_t to_edge = (int32_t)((uintptr_t)return_address - (uintptr_t)(stub + 11));

	stub[0] = 0xe8;
	__builtin_memcpy(stub + 1, &to_hook, sizeof(to_hook));
	stub[5] = 0xff;
	stub[6] = 0x25;
	__builtin_memcpy(stub + 7, &to_edge, sizeof(to_edge));
	stub[11] = 0xcc;
	stub[12] = frame_offset;
}

bool has_shadow_stack(void)
{
	enum { ARCH_SHSTK_STATUS = 0x5005, ARCH_SHSTK_SHSTK = 1 };
	uint64_t features = 0;

	safe_syscall(SYS_arch_prctl, ARCH_SHSTK_STATUS, (long)&features, 0, 0, 0);
	return features & ARCH_SHSTK_SHSTK;
}

/* glibc hides it with the thread's pointer guard and a rotation. */
uintptr_t position_after_jump(const void *jump_buffer)
{
	uintptr_t hidden = ((const uintptr_t *)jump_buffer)[6];

	__asm__("ror $17, %0; xor %%fs:0x30, %0" : "+r"(hidden) : : "cc");
	return hidden;
}

uintptr_t position_after_landing(struct _Unwind_Context *context)
{
	return unwinder.get_cfa(context) & -sizeof(uintptr_t);
}
