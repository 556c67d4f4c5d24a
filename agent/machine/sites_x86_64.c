/*
 * A site jumps to its stub: a call would push onto the red zone. The stub steps over that zone,
 * pushes the place to resume and its patched site, and calls the trampoline. The trampoline saves
 * the integer registers in the order of site.h. Handlers are compiled to use no others, and the
 * macros tell the compiler that a site changes the flags.
 */
#include "agent/machine/stub.h"

#include <string.h>

void site_trampoline(void);

/* The unwind rules skip the stub, so a backtrace from a signal handler reaches the program. */
__asm__(".text\n"
	".balign 64\n"
	".hidden site_trampoline\n"
	".globl site_trampoline\n"
	".type site_trampoline, @function\n"
	"site_trampoline:\n"
	"	.cfi_startproc\n"
	"	.cfi_def_cfa_offset 152\n"
	"	.cfi_offset %rip, -136\n"
	"	.irp register, rdi, rsi, rdx, rcx, rax, r8, r9, r10, r11, rbx, rbp, r12, r13, r14, r15\n"
	"	push %\\register\n"
	"	.cfi_adjust_cfa_offset 8\n"
	"	.cfi_rel_offset %\\register, 0\n"
	"	.endr\n"
	"	mov %rsp, %rbx\n"
	"	.cfi_def_cfa_register %rbx\n"
	"	mov 128(%rsp), %rdi\n"
	"	mov %rsp, %rsi\n"
	"	and $-16, %rsp\n"
	"	call *(%rdi)\n"
	"	lea 40(%rbx), %rsp\n"
	"	.cfi_def_cfa %rsp, 232\n"
	"	.irp register, rbp, r12, r13, r14, r15\n"
	"	.cfi_restore %\\register\n"
	"	.endr\n"
	"	.irp register, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi\n"
	"	pop %\\register\n"
	"	.cfi_adjust_cfa_offset -8\n"
	"	.cfi_restore %\\register\n"
	"	.endr\n"
	"	ret\n"
	"	.cfi_endproc\n"
	".size site_trampoline, . - site_trampoline\n");

enum { RESUME_AT = 40, SITE_AT = 48, TRAMPOLINE_AT = 56 };

bool site_is_unpatched(const unsigned char *site)
{
	return memcmp(site, "\x0f\x1f\x44\x00\x00", PATCH_BYTES) == 0;
}

/* Writes an instruction that ends in a 32-bit distance to `destination`, and returns its end. */
static unsigned char *put_relative(unsigned char *at, const char *opcode,
				   const unsigned char *destination)
{
	unsigned char *end = at + strlen(opcode) + sizeof(int32_t);
	int32_t distance = (int32_t)(destination - end);

	memcpy(mempcpy(at, opcode, strlen(opcode)), &distance, sizeof(distance));
	return end;
}

void stub_write(unsigned char *stub, const unsigned char *site, const struct patched_site *patched)
{
	const uintptr_t addresses[] = {(uintptr_t)site + PATCH_BYTES, (uintptr_t)patched,
				       (uintptr_t)site_trampoline};
	unsigned char *at = stub;

	at = mempcpy(at, "\x48\x8d\x64\x24\x80", 5);		 /* lea -128(%rsp), %rsp */
	at = put_relative(at, "\xff\x35", stub + RESUME_AT);	 /* push */
	at = put_relative(at, "\xff\x35", stub + SITE_AT);	 /* push */
	at = put_relative(at, "\xff\x15", stub + TRAMPOLINE_AT); /* call */
	at = mempcpy(at, "\x48\x8d\xa4\x24\x90\x00\x00\x00", 8); /* lea 144(%rsp), %rsp */
	put_relative(at, "\xe9", site + PATCH_BYTES);		 /* jmp */
	memcpy(stub + RESUME_AT, addresses, sizeof(addresses));
}

void site_redirect(unsigned char *site, const unsigned char *stub)
{
	put_relative(site, "\xe9", stub);
}

bool site_is_redirected(const unsigned char *site, const unsigned char *stub)
{
	int32_t distance;

	memcpy(&distance, site + 1, sizeof(distance));
	return site[0] == 0xe9 && site + PATCH_BYTES + distance == stub;
}
