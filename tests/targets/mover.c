/*
 * Usage: mover program|library GATE [remap|refill|file]
 * Moves that file's code to anonymous memory, in one of the ways of loaders of huge pages. The last
 * two are for the library only. Then it prints "ready", and once the file GATE is there, makes 10
 * calls of its own span and 10 of library.c's.
 */
#include <link.h>
#include <probe.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void library_work(long count);

static const char *way = "remap";

static void replace(void *code, size_t size)
{
	void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(copy, code, size);
	if (strcmp(way, "remap") == 0) {
		mprotect(copy, size, PROT_READ | PROT_EXEC);
		mremap(copy, size, size, MREMAP_FIXED | MREMAP_MAYMOVE, code);
	} else if (strcmp(way, "refill") == 0) {
		memcpy(mmap(code, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
		       copy, size);
		mprotect(code, size, PROT_READ | PROT_EXEC);
	} else {
		int fd = memfd_create("code", 0);

		if (write(fd, copy, size) != (ssize_t)size || munmap(code, size) != 0 ||
		    mmap(code, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) != code)
			_exit(1);
	}
}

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

		replace((void *)start, length);
	}
	return 1;
}

int main(int argc, char **argv)
{
	if (argc > 3)
		way = argv[3];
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
