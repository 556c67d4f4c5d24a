/* Functions of every shape that -f must time or refuse. Each is called 100 times, and prints the
 * same. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noinline, used))
#define FUNCTION(name, body)                                                  \
	long name(long);                                                      \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name \
		":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name)

FUNCTION(only_return, "ret");
__asm__(".fill 15, 1, 0xcc");
/* Assembly as musl has it. */
#define WITH_NO_TABLE(name, body) \
	long name(long);          \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" body)

WITH_NO_TABLE(
	no_size,
	"xor %eax, %eax; test $1, %dil; jz 1f; ret; 1: mov constants(%rip), %rax; ret; constants: .fill 32, 1, 0x5a");
WITH_NO_TABLE(
	traps_or_returns,
	"call no_size; test %rdi, %rdi; js 1f; ret; 1: hlt; ret; .size traps_or_returns, . - traps_or_returns");
WITH_NO_TABLE(
	bare_jump_table,
	"and $1, %edi; lea 3f(%rip), %rax; movslq (%rax, %rdi, 4), %rdi; add %rdi, %rax; jmp *%rax;"
	"1: mov $5, %eax; ret; 2: mov $6, %eax; ret; .size bare_jump_table, . - bare_jump_table;"
	".pushsection .rodata; .p2align 2; 3: .long 1b - 3b, 2b - 3b; .popsection");
FUNCTION(helper, "lea 1(%rdi), %rax; ret");
FUNCTION(two_returns, "test $1, %dil; jz 1f; mov $1, %eax; ret; 1: mov $2, %eax; rep ret");
FUNCTION(tail_call, "jmp helper");
FUNCTION(sometimes_tail,
	 "xor %eax, %eax; cmp $30, %rdi; jl helper; cmp $70, %rdi; jae helper; ret");
FUNCTION(tail_by_register, "lea helper(%rip), %rax; jmp *%rax");
FUNCTION(loops_to_entry, "sub $7, %rdi; jg loops_to_entry; mov %rdi, %rax; ret");
FUNCTION(marked_loop, "endbr64; 1: sub $7, %rdi; jg 1b; mov %rdi, %rax; ret");
FUNCTION(locked_first, "lock orq $0, -8(%rsp); mov %rdi, %rax; ret");
FUNCTION(
	jump_table,
	"and $1, %edi; lea 3f(%rip), %rax; movslq (%rax, %rdi, 4), %rdi; add %rdi, %rax; jmp *%rax;"
	"1: mov $5, %eax; ret; 2: mov $6, %eax; ret; .pushsection .rodata; 3: .long 1b - 3b, 2b - 3b; .popsection");
FUNCTION(bad_data, "movzbl 1f(%rip), %eax; ret; 1: .byte 0xc3");
FUNCTION(bad_overlap, "xor %eax, %eax; jmp 1f + 1; 1: mov $0xc3c3c3c3, %eax; ret");
FUNCTION(bad_bytes, "xor %eax, %eax; ret; .byte 0x06");

static jmp_buf landing;
static volatile long sink;

KEPT __attribute__((cold)) static void complain(long value)
{
	sink += value;
}

KEPT static long has_cold_part(long value)
{
	if (value % 10 == 0) {
		complain(value);
		complain(sink);
		return -1;
	}
	sink += only_return(value) & 0;
	return sink & 1;
}

KEPT __attribute__((noreturn)) static void never_returns(void)
{
	longjmp(landing, 1);
}

KEPT static void deep(long depth)
{
	if (depth > 1)
		deep(depth - 1);
	else if (sink < 0)
		never_returns();
	sink += 0;
}

static inline __attribute__((always_inline)) long always_inlined(long value)
{
	return value + sink;
}

int main(void)
{
	static long (*volatile const all[])(long) = {
		two_returns, tail_call,	    sometimes_tail,   tail_by_register, loops_to_entry,
		marked_loop, locked_first,  jump_table,	      bad_data,		bad_overlap,
		bad_bytes,   has_cold_part, traps_or_returns, bare_jump_table};
	static unsigned long sum;

	for (volatile long i = 0; i < 100; i++) {
		for (volatile size_t j = 0; j < sizeof(all) / sizeof(*all); j++)
			sum = sum * 31 + (unsigned long)always_inlined(all[j](i));
		if (!setjmp(landing))
			never_returns();
	}
	/* 300 calls that are unwound, and then 5 that return. */
	sink = -1;
	if (!setjmp(landing))
		deep(300);
	sink = 0;
	deep(5);
	printf("%lu\n", sum);
	return 0;
}
