/*
 * Compares a range of its code with its file, and aborts if they differ, as a FIPS module does with
 * a hash. It makes 10 calls of a function and of a span inside that range, and 10 of each outside.
 */
#include <fcntl.h>
#include <probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const char file_start[] __asm__("__ehdr_start");
/* Through the GOT, arm64's linker would give the start of their section. */
#pragma GCC visibility push(hidden)
extern const char module_start[] __asm__("prefix_BORINGSSL_bcm_text_start");
extern const char module_end[] __asm__("prefix_BORINGSSL_bcm_text_end");
#pragma GCC visibility pop

int tiny(void);
int inside(int value);
int outside(int value);

/* On x86-64 `tiny` has room only for a short jump, and the nearest padding is the module's. */
#ifdef __x86_64__
#define RETURN_ZERO "xor %eax, %eax\nret\n"
#else
#define RETURN_ZERO "mov w0, 0\nret\n"
#endif
/* clang-format off */
#define FUNCTION(name) \
	".type " name ", %function\n" name ":\n.cfi_startproc\n" RETURN_ZERO \
	".cfi_endproc\n.size " name ", . - " name "\n"

__asm__(".section .text.sorted.1, \"ax\"\n.balign 64\n"
	FUNCTION("tiny")
	"prefix_BORINGSSL_bcm_text_start:\n"
	FUNCTION("first_inside")
	".balign 64\n"
	FUNCTION("second_inside")
	".section .text.sorted.3, \"ax\"\n"
	"prefix_BORINGSSL_bcm_text_end:\n"
	FUNCTION("after")
	".text\n");
/* clang-format on */

__attribute__((noinline, section(".text.sorted.2"))) int inside(int value)
{
	PROBE(checked, in__start);
	PROBE(checked, in__end);
	return value + 1;
}

__attribute__((noinline)) int outside(int value)
{
	PROBE(checked, out__start);
	value = inside(value + tiny());
	PROBE(checked, out__end);
	return value;
}

int main(void)
{
	static char original[4096];
	size_t size = (size_t)(module_end - module_start);
	int sum = 0;

	if (pread(open("/proc/self/exe", O_RDONLY), original, size, module_start - file_start) <=
		    0 ||
	    memcmp(original, module_start, size) != 0) {
		puts("FIPS integrity test failed");
		abort();
	}
	for (int i = 0; i < 10; i++)
		sum = outside(sum);
	printf("%d\n", sum);
	return 0;
}
