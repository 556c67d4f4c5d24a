#include "agent/preload/segments.h"

#include <sys/mman.h>

#include "agent/runtime/runtime.h"

uintptr_t page_start(uintptr_t address)
{
	return address & ~(runtime.page_bytes - 1);
}

uintptr_t page_end(uintptr_t address)
{
	return page_start(address + runtime.page_bytes - 1);
}

struct range segment_range(const struct loaded_object *object, const ElfW(Phdr) * segment)
{
	uintptr_t start = object->bias + segment->p_vaddr;

	return (struct range){start, start + segment->p_memsz};
}

static bool range_holds(struct range range, uintptr_t address, size_t size)
{
	return address >= range.start && address < range.end && size <= range.end - address;
}

bool is_mapped_as(const struct loaded_object *object, uintptr_t address, size_t size,
		  uint32_t permissions)
{
	bool is_mapped = false;

	for (size_t i = 0; i < object->segment_count; i++) {
		const ElfW(Phdr) *segment = &object->segments[i];

		if (!range_holds(segment_range(object, segment), address, size))
			continue;
		if (segment->p_type == PT_GNU_RELRO && (permissions & PF_W))
			return false;
		is_mapped |= segment->p_type == PT_LOAD &&
			     (segment->p_flags & permissions) == permissions;
	}
	return is_mapped;
}

int page_protection(const struct loaded_object *object, uintptr_t address)
{
	int protection = PROT_READ;

	for (size_t i = 0; i < object->segment_count; i++) {
		const ElfW(Phdr) *segment = &object->segments[i];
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

bool write_word(const struct loaded_object *object, void *word, uintptr_t value)
{
	uintptr_t page = page_start((uintptr_t)word);
	int protection = page_protection(object, (uintptr_t)word);

	if (!(protection & PROT_WRITE) && !safe_mprotect(page, 1, protection | PROT_WRITE))
		return false;
	__atomic_store_n((uintptr_t *)word, value, __ATOMIC_RELEASE);
	if (!(protection & PROT_WRITE))
		safe_mprotect(page, 1, protection);
	return true;
}
