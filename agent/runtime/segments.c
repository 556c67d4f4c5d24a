#include "agent/runtime/segments.h"

#include <sys/auxv.h>
#include <sys/mman.h>

uintptr_t page_start(uintptr_t address)
{
	return address & ~(getauxval(AT_PAGESZ) - 1);
}

uintptr_t page_end(uintptr_t address)
{
	return page_start(address + getauxval(AT_PAGESZ) - 1);
}

struct range segment_range(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
	uintptr_t start = object->dlpi_addr + segment->p_vaddr;

	return (struct range){start, start + segment->p_memsz};
}

static bool range_holds(struct range range, uintptr_t address, size_t size)
{
	return address >= range.start && address < range.end && size <= range.end - address;
}

bool is_mapped_as(const struct dl_phdr_info *object, uintptr_t address, size_t size,
		  uint32_t permissions)
{
	bool is_mapped = false;

	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (!range_holds(segment_range(object, segment), address, size))
			continue;
		if (segment->p_type == PT_GNU_RELRO && (permissions & PF_W))
			return false;
		is_mapped |= segment->p_type == PT_LOAD &&
			     (segment->p_flags & permissions) == permissions;
	}
	return is_mapped;
}

int page_protection(const struct dl_phdr_info *object, uintptr_t address)
{
	int protection = PROT_READ;

	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		struct range range = segment_range(object, segment);

		/* Only its whole pages turn read-only. */
		if (segment->p_type == PT_GNU_RELRO && address >= page_start(range.start) &&
		    address < page_start(range.end))
			return PROT_READ;
		if (segment->p_type == PT_LOAD && range_holds(range, address, 1))
			protection |= (segment->p_flags & PF_W ? PROT_WRITE : 0) |
				      (segment->p_flags & PF_X ? PROT_EXEC : 0);
	}
	return protection;
}
