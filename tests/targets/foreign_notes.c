/* Probes as other tools write them for x86-64. It prints whether its red zone was left alone. */
#include <probe.h>
#include <stdio.h>

#define NOP_5 ".byte 0x0f, 0x1f, 0x44, 0, 0"
#define NOP_10 ".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0"
#define BEFORE_A_PAGE_ENDS "jmp 1f\n.balign 4096\n.skip 4093, 0x90\n1:\n"

#define SITE(lead, code, name, operands)                                                     \
	__asm__ volatile(PROBE_ASM_BASE_ lead "990: " code "\n" PROBE_ASM_NOTE_(             \
				 ".note.stapsdt", "stapsdt", "3",                            \
				 ".8byte 990b, _.stapsdt.base, 0\n.asciz \"other\", \"" name \
				 "\", \"" operands "\"")                                     \
			 :                                                                   \
			 : "a"(3L), "d"(4L)                                                  \
			 : "memory")

/* A leaf, so that its variables lie below the stack pointer. */
__attribute__((noinline)) static long keep_across_wide_sites(void)
{
	volatile long kept[4] = {1, 2, 3, 4};

	SITE("", NOP_5, "five__start", "8@%%rdx");
	SITE("", NOP_5, "five__end", "");
	SITE("", NOP_10, "ten__start", "");
	SITE("", NOP_10, "ten__end", "");
	return kept[0] + kept[1] + kept[2] + kept[3];
}

int main(void)
{
	long sum = 0;

	for (int i = 0; i < 100; i++) {
		sum += keep_across_wide_sites();
		SITE("", "nop", "order-start", "");
		SITE("", "nop", "order-done", "");
		SITE("", "nop", "wide", "16@%%rax");
		SITE("", "nop", "moved", "");
		SITE("", "xchg %%rcx, %%rcx", "moved", "");
		SITE(BEFORE_A_PAGE_ENDS, NOP_5, "five_on_edge", "");
		SITE(BEFORE_A_PAGE_ENDS, NOP_10, "ten_on_edge", "");
	}
	printf("%ld\n", sum);
	return 0;
}
