/* The loaded sections of a file, by address. Data is read when it is first asked for. */
#pragma once

#include "elf/elf_file.h"

struct section {
	const char *name;
	uint64_t start;
	uint64_t end;
	uint64_t file_offset;
	uint32_t type;
	bool is_code;
	unsigned char *bytes;
};

struct sections {
	const struct elf_file *file;
	VEC(struct section) list;
};

/* What is left to read of a section. A read past its end gives zeros, and sets `has_failed`. */
struct cursor {
	const unsigned char *at;
	const unsigned char *end;
	uint64_t address;
	bool has_failed;
};

void sections_read(struct sections *sections, const struct elf_file *file);
/* It is read again if it is needed. No cursor may be in use. */
void sections_forget_data(struct sections *sections);
void sections_free(struct sections *sections);

/* These two may return NULL. */
struct section *section_at(const struct sections *sections, uint64_t address);
struct section *section_named(const struct sections *sections, const char *name);
/* Code of the file's own, as opposed to the linker's jumps to other files. */
bool is_own_code(const struct sections *sections, uint64_t address);

/* It has failed already unless data lies at the address. */
struct cursor data_at(const struct sections *sections, uint64_t address);
uint64_t cursor_unsigned(struct cursor *cursor, size_t size_bytes);
int64_t cursor_signed(struct cursor *cursor, size_t size_bytes);

struct relocation {
	uint64_t address;
	/* Where it points if the file is loaded as it was linked; 0 if another file decides that.
	 */
	uint64_t own_target;
};

/* From a section of the type SHT_RELA. */
struct relocation cursor_relocation(struct cursor *cursor, const struct elf_file *file);
