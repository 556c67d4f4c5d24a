/*
 * Instant probes whose notes spell out each x86-64 operand form. It is compiled twice, so that two
 * static variables are named `twin`.
 */
#include <probe.h>

__attribute__((used)) static volatile signed char twin = 1;

#ifndef SECOND_COPY
int numbers[] = {10, -20, 30, 40};

/* With the long nop, the kernel engine moves its probe by a byte. */
#define FORM(name, operand)                                                                        \
	__asm__ volatile(                                                                          \
		PROBE_ASM_BASE_                                                                    \
		"sub $128, %%rsp\npush $77\n" PROBE_ASM_SITE_ "add $136, %%rsp\n" PROBE_ASM_NOTE_( \
			".note.stapsdt", "stapsdt", "3",                                           \
			".8byte 990b, _.stapsdt.base, 0\n.asciz \"form\", \"" #name                \
			"\", \"" operand "\"")                                                     \
		:                                                                                  \
		: "a"(numbers), "D"(1L), "d"(0x1234567880fe81L), "S"(-5L), "c"(numbers + 3)        \
		: "cc", "memory")

int main(void)
{
	FORM(whole, "8@%%rdx");
	FORM(half, "4@%%edx");
	FORM(word, "-2@%%dx");
	FORM(high_byte, "1@%%dh");
	FORM(low_byte, "-1@%%sil");
	FORM(constant, "-4@$-1");
	FORM(stack, "8@(%%rsp)");
	FORM(displaced, "-4@-4(%%rcx)");
	FORM(indexed, "-4@(%%rax,%%rdi,4)");
	FORM(displaced_indexed, "4@4(%%rax,%%rdi,8)");
	FORM(absolute, "-4@numbers(,%%rdi,8)");
	FORM(symbol, "-4@numbers(%%rip)");
	FORM(before_symbol, "-4@4+numbers(%%rip)");
	FORM(after_symbol, "-4@numbers+8(%%rip)");
	FORM(vector, "8f@%%xmm0");
	FORM(ambiguous, "-1@twin(%%rip)");
	FORM(bad_address, "8@(%%rdi)");
	return 0;
}
#endif
