/*
 * Linked into a program, this has libgcc find its rules as it does with musl or a glibc before
 * 2.35: by dl_iterate_phdr, with a callback of that name, and the address first in its data.
 */
#include <link.h>
#include <stddef.h>
#include <stdint.h>

struct search {
	uintptr_t address;
	uintptr_t rules;
};

/* The start of glibc's `struct dl_find_object`. */
struct found_object {
	uint64_t unused[4];
	uintptr_t rules;
};

int visit_object(struct dl_phdr_info *object, size_t size,
		 void *data) __asm__("_Unwind_IteratePhdrCallback");
int find_object(uintptr_t address, struct found_object *found) __asm__("_dl_find_object");

int visit_object(struct dl_phdr_info *object, size_t size, void *data)
{
	struct search *search = data;
	int is_found = 0;

	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
		uintptr_t start = object->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD)
			is_found |= search->address - start < segment->p_memsz;
		if (segment->p_type == PT_GNU_EH_FRAME)
			search->rules = start;
	}
	return is_found;
}

int find_object(uintptr_t address, struct found_object *found)
{
	struct search search = {.address = address};
	int is_found = dl_iterate_phdr(visit_object, &search);

	found->rules = search.rules;
	return is_found ? 0 : -1;
}
