/*
 * Usage: dropper madvise|syscall|inline|each_page
 * Makes 10 calls, drops its code from memory in that way, and makes 10 more. With each_page, one
 * child for each page of its code drops only that one, with an inline system call.
 */
#include <dlfcn.h>
#include <probe.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/machine.h"

extern char file_start[] __asm__("__ehdr_start");
extern char code_end[] __asm__("etext");

int step(int value);
int cramped(void);
int straddling(void);

/* An island for the first would lie on the page before it, and the second's last jump on two. */
#ifdef __x86_64__
/* clang-format off */
#define FUNCTION(name, length) \
	".type " name ", @function\n" name ":\n.cfi_startproc\n" \
	".rept " #length "\nxor %eax, %eax\n.endr\nret\n" \
	".cfi_endproc\n.size " name ", . - " name "\n"

__asm__(".text\n.balign 4096\n.skip 4096 - 64, 0xcc\n"
	FUNCTION("before", 4)
	".balign 4096, 0xcc\n"
	FUNCTION("cramped", 1)
	FUNCTION("behind", 4)
	".balign 64, 0xcc\n"
	FUNCTION("straddling", 2015)
	".skip 17, 0xcc\n"
	FUNCTION("last", 0));
/* clang-format on */
#else
int cramped(void)
{
	return 0;
}

int straddling(void)
{
	return 0;
}
#endif

__attribute__((noinline)) int step(int value)
{
	PROBE(dropper, work__start);
	value += cramped() + straddling() + 1;
	PROBE(dropper, work__end);
	return value;
}

static void work(void)
{
	int sum = 0;

	for (int i = 0; i < 10; i++)
		sum = step(sum);
	printf("%d\n", sum);
	fflush(stdout);
}

static void drop_each_page(char *start, long page_bytes)
{
	for (char *page = start; page < code_end; page += page_bytes) {
		int status;

		if (fork() == 0) {
			raw_syscall(SYS_madvise, (long)page, page_bytes, MADV_DONTNEED, 0, 0);
			work();
			_exit(0);
		}
		wait(&status);
		printf("status %d\n", status);
		fflush(stdout);
	}
}

int main(int argc, char **argv)
{
	static char data[1 << 17];
	long page_bytes = getpagesize();
	char *data_page = data + (-(long)data & (page_bytes - 1));
	size_t size = (size_t)(code_end - file_start);

	work();
	if (strcmp(argv[1], "madvise") == 0)
		printf("%d\n", madvise(file_start, size, MADV_DONTNEED));
	else if (strcmp(argv[1], "syscall") == 0)
		printf("%ld\n", syscall(SYS_madvise, file_start, size, MADV_DONTNEED));
	else if (strcmp(argv[1], "inline") == 0)
		raw_syscall(SYS_madvise, (long)file_start, (long)size, MADV_DONTNEED, 0, 0);
	else
		drop_each_page(file_start, page_bytes);
	/* Other memory must still be dropped, and a later load must not mind. */
	*data_page = 1;
	madvise(data_page, (size_t)page_bytes, MADV_DONTNEED);
	printf("%d %d\n", *data_page, dlopen("libm.so.6", RTLD_NOW) != NULL);
	work();
	return 0;
}
