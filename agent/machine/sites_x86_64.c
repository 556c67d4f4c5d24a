/*
 * A site jumps to its stub: a call would push onto the red zone. The stub steps over that zone,
 * pushes the place to resume and its patched site, and calls the trampoline. The trampoline saves
 * the integer registers in the order of site.h. Handlers are compiled to use no others, and the
 * macros tell the compiler that a site changes the flags.
 */
#include "agent/machine/stub.h"

#include "agent/runtime/text.h"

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

/* clang-format off */
ASSEMBLY_FUNCTION("exec_thunks",
	"	.irp number, " EXEC_THUNK_NUMBERS "\n"
	"	.balign " TEXT_OF(EXEC_THUNK_BYTES) "\n"
	"	mov $\\number, %r11d\n"
	"	jmp 1f\n"
	"	.endr\n"
	"1:	.irp register, r11, rax, r9, r8, rcx, rdx, rsi, rdi, rdi\n"
	"	push %\\register\n"
	"	.cfi_adjust_cfa_offset 8\n"
	"	.endr\n"
	"	mov %r11d, %edi\n"
	"	lea 8(%rsp), %rsi\n"
	"	call before_exec\n"
	"	.irp register, rdi, rdi, rsi, rdx, rcx, r8, r9, rax, r11\n"
	"	pop %\\register\n"
	"	.cfi_adjust_cfa_offset -8\n"
	"	.endr\n"
	"	lea real_exec_functions(%rip), %r10\n"
	"	jmp *(%r10, %r11, 8)\n");
/* clang-format on */

uintptr_t saved_argument(const uintptr_t *saved, size_t index)
{
	/* rax, r11 and the return address lie between those of registers and those of the stack. */
	return saved[index < 6 ? index : index + 3];
}

enum { RESUME_AT = 40, SITE_AT = 48, TRAMPOLINE_AT = 56, FUNCTION_ALIGNMENT = 16 };

static const unsigned char long_nop[PATCH_BYTES] = {0x0f, 0x1f, 0x44, 0x00, 0x00};

bool site_is_unpatched(const unsigned char *site)
{
	return bytes_equal(site, long_nop, PATCH_BYTES);
}

/* Writes an instruction that ends in a 32-bit distance to `destination`, and returns its end. */
static unsigned char *put_relative(unsigned char *at, const char *opcode,
				   const unsigned char *destination)
{
	unsigned char *end = at + text_length(opcode) + sizeof(int32_t);
	int32_t distance = (int32_t)(destination - end);

	return put_bytes(put_bytes(at, opcode, text_length(opcode)), &distance, sizeof(distance));
}

void stub_write(unsigned char *stub, const struct patched_site *patched)
{
	const unsigned char *site = patched->address;
	const uintptr_t addresses[] = {(uintptr_t)site + PATCH_BYTES, (uintptr_t)patched,
				       (uintptr_t)site_trampoline};
	unsigned char *at = stub;

	at = put_bytes(at, "\x48\x8d\x64\x24\x80", 5);		   /* lea -128(%rsp), %rsp */
	at = put_relative(at, "\xff\x35", stub + RESUME_AT);	   /* push */
	at = put_relative(at, "\xff\x35", stub + SITE_AT);	   /* push */
	at = put_relative(at, "\xff\x15", stub + TRAMPOLINE_AT);   /* call */
	at = put_bytes(at, "\x48\x8d\xa4\x24\x90\x00\x00\x00", 8); /* lea 144(%rsp), %rsp */
	put_relative(at, "\xe9", site + PATCH_BYTES);		   /* jmp */
	put_bytes(stub + RESUME_AT, addresses, sizeof(addresses));
}

/* In between it is a `test`, which takes any four bytes and changes only the flags. */
void site_write(unsigned char *site, const unsigned char *stub, int step)
{
	enum { TEST = 0xa9, JUMP = 0xe9 };
	int32_t distance = stub ? (int32_t)(stub - (site + PATCH_BYTES)) : 0;

	if (step == 1)
		put_bytes(site + 1, stub ? (const void *)&distance : long_nop + 1,
			  sizeof(distance));
	else
		*site = step == 0 ? TEST : stub ? JUMP : *long_nop;
}

static bool is_padding(const unsigned char *at)
{
	while (*at == 0x66 || *at == 0x2e)
		at++;
	return *at == 0xcc || bytes_equal(at, long_nop, 2);
}

unsigned char *empty_function_body(unsigned char *function, const void *hook)
{
	unsigned char *body = function + (bytes_equal(function, "\xf3\x0f\x1e\xfa", 4) ? 4 : 0);
	/* Code that is not aligned may have the next function right behind it. */
	bool has_room = (uintptr_t)function % FUNCTION_ALIGNMENT == 0 && *body == 0xc3 &&
			is_padding(body + 1);

	return has_room && __builtin_labs((const unsigned char *)hook - body) < JUMP_REACH_BYTES
		       ? body
		       : NULL;
}

void write_jump(unsigned char *at, const void *destination)
{
	put_relative(at, "\xe9", destination);
}

bool site_is_redirected(const unsigned char *site, const unsigned char *stub)
{
	int32_t distance;

	put_bytes(&distance, site + 1, sizeof(distance));
	return site[0] == 0xe9 && site + PATCH_BYTES + distance == stub;
}
