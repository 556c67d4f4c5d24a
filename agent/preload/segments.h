/* Where a loaded object's segments lie, and what may be done with them. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* An executable or library in this process. */
struct loaded_object {
	/* What to add to an address as the file is linked. */
	uintptr_t bias;
	const ElfW(Phdr) * segments;
	size_t segment_count;
};

struct range {
	uintptr_t start;
	uintptr_t end;
};

uintptr_t page_start(uintptr_t address);
uintptr_t page_end(uintptr_t address);
struct range segment_range(const struct loaded_object *object, const ElfW(Phdr) * segment);

/* Whether one segment holds the bytes, with these PF_ flags, and keeps them after start-up. */
bool is_mapped_as(const struct loaded_object *object, uintptr_t address, size_t size,
		  uint32_t permissions);
/* The PROT_ flags of an address after start-up. */
int page_protection(const struct loaded_object *object, uintptr_t address);
/* Writes a word, also to a page that is read-only. */
bool write_word(const struct loaded_object *object, void *word, uintptr_t value);
