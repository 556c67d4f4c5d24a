/*
 * Usage: mover program|library GATE
 * Moves that file's code to anonymous memory, as loaders of huge pages do. Then it prints "ready",
 * and once the file GATE is there, makes 10 calls of its own span and 10 of library.c's.
 */
#include <link.h>
#include <probe.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void library_work(long count);

static int move_code(struct dl_phdr_info *object, size_t size, void *which)
{
	uintptr_t page_bytes = (uintptr_t)getpagesize();

	if (strcmp(which, "library") == 0 ? !strstr(object->dlpi_name, "libtarget")
					  : *object->dlpi_name)
		return 0;
	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;

		uintptr_t start = (object->dlpi_addr + segment->p_vaddr) & -page_bytes;
		size_t length = ((object->dlpi_addr + segment->p_vaddr + segment->p_memsz +
				  page_bytes - 1) &
				 -page_bytes) -
				start;
		void *copy = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				  -1, 0);

		memcpy(copy, (void *)start, length);
		mprotect(copy, length, PROT_READ | PROT_EXEC);
		mremap(copy, length, length, MREMAP_FIXED | MREMAP_MAYMOVE, (void *)start);
	}
	return 1;
}

int main(int argc, char **argv)
{
	dl_iterate_phdr(move_code, argv[1]);
	puts("ready");
	fflush(stdout);
	while (access(argv[2], F_OK) != 0)
		usleep(1000);
	for (int i = 0; i < 10; i++) {
		PROBE(mover, work__start);
		PROBE(mover, work__end);
	}
	library_work(10);
	return 0;
}
