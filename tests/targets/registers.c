/* Exits with 0 only if a probe site leaves the registers and the red zone as they were. */
#include <probe.h>
#include <stdio.h>
#include <string.h>

#define INTEGERS "rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15"
#define VECTORS "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"

enum { STATE_BYTES = 128 + 15 * 8 + 16 * 16 };

__attribute__((used)) static unsigned char before[STATE_BYTES];
__attribute__((used)) static unsigned char after[STATE_BYTES];

/* clang-format off */
#define EACH(list, step, instructions) \
	".irp item, " list "\n" instructions "\n.set at, at + " step "\n.endr\n"
#define ZONE "8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128"

__attribute__((noinline)) static void fire(void)
{
	__asm__ volatile(
		"sub $136, %%rsp\npush %%rbp\n.set at, 0\n"
		EACH(ZONE, "8", "mov before + at(%%rip), %%rax\nmov %%rax, -\\item(%%rsp)")
		EACH(INTEGERS, "8", "mov before + at(%%rip), %%\\item")
		EACH(VECTORS, "16", "movups before + at(%%rip), %%xmm\\item")
		PROBE_ASM_(state, kept__start, "8@%%r15 8@%%rdi", "0", "")
		PROBE_ASM_(state, kept__end, "8@%%r15", "0", "")
		".set at, 128\n"
		EACH(INTEGERS, "8", "mov %%\\item, after + at(%%rip)")
		EACH(VECTORS, "16", "movups %%xmm\\item, after + at(%%rip)")
		".set at, 0\n"
		EACH(ZONE, "8", "mov -\\item(%%rsp), %%rax\nmov %%rax, after + at(%%rip)")
		"pop %%rbp\nadd $136, %%rsp"
		: : : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
		      "r14", "r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
		      "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc",
		      "memory");
}
/* clang-format on */

int main(void)
{
	for (int round = 0; round < 100; round++) {
		for (int i = 0; i < STATE_BYTES; i++)
			before[i] = (unsigned char)(i * 7 + round + 1);
		fire();
		if (memcmp(before, after, STATE_BYTES) != 0) {
			fprintf(stderr, "registers: changed in round %d\n", round);
			return 1;
		}
	}
	return 0;
}
