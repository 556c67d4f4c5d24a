/*
 * Functions and probes with little or no room for a patch. Each is passed 100 times, and the
 * program prints a sum of all results.
 */
#include <stdio.h>

#define FUNCTION(name, body)                                                  \
	long name(long);                                                      \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name \
		":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name)

/* As sys/sdt.h makes one. */
#define NOTED(name, operands)                                                    \
	"990: nop\n.pushsection .note.stapsdt, \"\", @note\n.balign 4\n"         \
	".4byte 8, 992f - 991f, 3\n.asciz \"stapsdt\"\n991: .8byte 990b, 0, 0\n" \
	".asciz \"tight\", \"" name "\", \"" operands "\"\n992: .balign 4\n.popsection\n"

__attribute__((used)) static long total = 7;

/* clang-format off */
#ifdef __x86_64__
FUNCTION(twice, "lea (%rdi, %rdi), %rax; add $1, %rax; ret");
__attribute__((used)) static long (*const twice_slot)(long) = twice;

FUNCTION(fits_operand_by_rip, "addq $3, total(%rip); mov total(%rip), %rax; ret");
FUNCTION(fits_call_first, "push %rbx; call twice; pop %rbx; ret; .fill 4, 1, 0xcc");
FUNCTION(fits_call_by_slot, "push %rbx; call *twice_slot(%rip); pop %rbx; ret; .fill 4, 1, 0xcc");
FUNCTION(fits_by_island, "sub $8, %rsp; call twice; movabs $5, %rcx; add %rcx, %rax; mov %rax, %rdi;"
			 "add $8, %rsp; push %rbx; call twice; pop %rbx; ret");
FUNCTION(fits_lone_return, "mov %rdi, %rax; test $1, %al; jz 1f; test $2, %al; .byte 0x0f, 0x84;"
			   ".long 1f - . - 4; test $4, %al; jz 2f; add $1, %rax; 1: ret; 2: add $9, %rax; ret");
/* Room for the islands of the functions around it. */
__asm__(".fill 30, 1, 0xcc");
FUNCTION(fits_loop_at_second, "xor %eax, %eax; 1: add %rdi, %rax; sub $9, %rdi; jg 1b; ret");
/* The two share their last instructions. */
FUNCTION(fits_entered_inside, "mov %rdi, %rax; .Linside: add $2, %rax; add $3, %rax; add $4, %rax; ret");
FUNCTION(enters_inside, "lea 5(%rdi), %rax; jmp .Linside");
FUNCTION(fits_table_into_epilogue,
	 "and $1, %edi; lea 3f(%rip), %rcx; movslq (%rcx, %rdi, 4), %rax; add %rcx, %rax; jmp *%rax;"
	 "1: add $1000, %rdi; 2: mov %rdi, %rax; ret; .pushsection .rodata; .balign 4; 3: .long 1b - 3b, 2b - 3b; .popsection");
FUNCTION(fits_computed_target,
	 "and $1, %edi; lea 1f(%rip), %rax; lea (%rax, %rdi, 4), %rax; jmp *%rax;"
	 "1: add $77, %rdi; lea 1000(%rdi), %rax; rep ret; .fill 8, 1, 0xcc");
__asm__(".fill 30, 1, 0xcc");
/* It takes and gives the carry flag, and keeps data below the stack pointer across a jump. */
FUNCTION(fits_flags_and_red_zone,
	 "adc $0, %rdi; mov %rdi, -128(%rsp); lea 1f(%rip), %rax; jmp *%rax;"
	 "1: mov -128(%rsp), %rax; bt $0, %rax; rep ret; .fill 8, 1, 0xcc");
FUNCTION(uses_flags, "push %rbx; bt $1, %rdi; call fits_flags_and_red_zone; adc %rax, %rax; pop %rbx; ret");
/* It has no neighbour to lend it bytes, and those behind it lead no jump anywhere. */
__asm__(".text\n.fill 200, 1, 0x06");
FUNCTION(no_room, "push %rbx; call *%rsi;" NOTED("trapped", "") "pop %rbx; ret");
__asm__(".text\n.fill 200, 1, 0x06");
FUNCTION(fits_by_pun, "push %rbx; lea twice(%rip), %rsi; call *%rsi; pop %rbx; ret");
FUNCTION(calls_no_room, "lea twice(%rip), %rsi; jmp no_room");

FUNCTION(has_probes,
	 "push %rbx; sub $16, %rsp; mov %rdi, 8(%rsp); mov %rdi, %rbx; call twice;"
	 NOTED("between_calls__start", "8@%rbx 8@8(%rsp) 8@twice_slot(%rip)") "call twice;"
	 "lea 1(%rax), %rdi; shl $2, %rdi;" NOTED("between_calls__end", "") "1: sub $50, %rdi; jg 1b;"
	 "lea twice(%rip), %rax; call *%rax;" NOTED("before_call", "") "call *%rsi;"
	 "add $16, %rsp; pop %rbx; ret");
FUNCTION(calls_probes, "lea twice(%rip), %rsi; jmp has_probes");

#define ALL                                                                                      \
	fits_operand_by_rip, fits_call_first, fits_call_by_slot, fits_by_island, fits_lone_return, \
	fits_loop_at_second, fits_entered_inside, enters_inside, fits_table_into_epilogue,       \
	fits_by_pun, fits_computed_target, uses_flags, calls_no_room, calls_probes
#else
FUNCTION(twice, "lsl x0, x0, 1; ret");
FUNCTION(fits_page, "adrp x1, total; ldr x1, [x1, :lo12:total]; add x0, x0, x1; ret");
FUNCTION(fits_address, "adr x1, 1f; br x1; 1: add x0, x0, 3; ret");
FUNCTION(fits_test_first, "tbz x0, 0, 1f; add x0, x0, 5; 1: ret");
FUNCTION(fits_tail_if_zero, "cbz x0, twice; cmp x0, 50; b.gt twice; ret");
FUNCTION(fits_loop, "subs x0, x0, 9; b.gt fits_loop; ret");
FUNCTION(fits_flags, "cinc x0, x0, cs; tst x0, 1; ret");
FUNCTION(uses_flags, "stp x29, x30, [sp, -16]!; cmp x0, 40; bl fits_flags; cinc x0, x0, ne;"
		     "ldp x29, x30, [sp], 16; ret");

#define ALL fits_page, fits_address, fits_test_first, fits_tail_if_zero, fits_loop, uses_flags
#endif
/* clang-format on */

int main(void)
{
	static long (*volatile const all[])(long) = {ALL};
	unsigned long sum = 0;

	for (long i = 0; i < 100; i++)
		for (size_t j = 0; j < sizeof(all) / sizeof(*all); j++)
			sum = sum * 31 + (unsigned long)all[j](i);
	printf("%lu\n", sum);
	return 0;
}
