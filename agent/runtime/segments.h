/* Where a loaded object's segments lie, and what may be done with them. */
#pragma once

#include <link.h>
#include <stdbool.h>

struct range {
	uintptr_t start;
	uintptr_t end;
};

uintptr_t page_start(uintptr_t address);
uintptr_t page_end(uintptr_t address);
struct range segment_range(const struct dl_phdr_info *object, const ElfW(Phdr) * segment);

/* Whether one segment holds the bytes, with these PF_ flags, and keeps them after start-up. */
bool is_mapped_as(const struct dl_phdr_info *object, uintptr_t address, size_t size,
		  uint32_t permissions);
/* The PROT_ flags of an address after start-up. */
int page_protection(const struct dl_phdr_info *object, uintptr_t address);
