/* Questions about an ELF file that libelf leaves to its callers. */
#pragma once

#include <gelf.h>
#include <stdint.h>

#include "base/error.h"

struct elf_file {
	int fd;
	Elf *elf;
	GElf_Ehdr header;
};

/* Reads a whole executable or shared library, and owns `fd` even on failure. */
struct elf_file *elf_file_open(int fd, const char *path, struct error *err);
void elf_file_free(struct elf_file *file);
DEFINE_CLEANUP(struct elf_file, elf_file_free)

/* Reads `header`, and checks that all segments and sections lie inside the file. */
bool elf_file_is_whole(struct elf_file *file);

#define VDSO_NAME "[vdso]"

/* A copy of the vDSO, which is the same in every process, or -1. */
int open_own_vdso(void);

/* Whether this machine's kernel can trace it. */
bool elf_is_native(const struct elf_file *file);

/* The first section of that name after `section`, or from the start if that is NULL. */
Elf_Scn *elf_next_section_named(const struct elf_file *file, Elf_Scn *section, const char *name,
				GElf_Shdr *header);

bool elf_has_section(const struct elf_file *file, const char *name);
/* NULL if there is no such section. */
Elf_Data *elf_section_data(const struct elf_file *file, const char *name);

/* Where in the file an address lies, if a segment with the PF_ flag `permission` loads it. */
bool elf_file_offset(const struct elf_file *file, uint64_t address, uint32_t permission,
		     uint64_t *offset);

/* The address of the page at which the file's first segment is linked. */
uint64_t elf_lowest_address(const struct elf_file *file);
uint64_t elf_code_end(const struct elf_file *file);
/* Where the last segment that has contents is linked, which as a rule is data. */
uint64_t elf_last_segment_address(const struct elf_file *file);

/* Whether the page at `offset` is also mapped for data that turns read-only after start-up. */
bool elf_page_is_in_relro(const struct elf_file *file, uint64_t offset);

/* Copies bytes that lie in one section of code. */
bool elf_read_code(const struct elf_file *file, uint64_t address, void *to, size_t size);

/* The path of the dynamic linker as a new string, or NULL for a static program. */
char *elf_interpreter(const struct elf_file *file);

/* Calls `visit` for each entry of .symtab and .dynsym, until it returns false. The names last for
 * this call only. */
typedef bool symbol_visitor(void *context, const char *name, const GElf_Sym *symbol);
void elf_each_symbol(const struct elf_file *file, symbol_visitor *visit, void *context);

/* Calls `visit` with each versioned entry of .dynsym that the file defines, named as nm does. */
void elf_each_versioned_symbol(const struct elf_file *file, symbol_visitor *visit, void *context);

/* Calls `visit` for each relocation of the dynamic linker's. `name` is "" if it has no symbol. */
typedef void relocation_visitor(void *context, const GElf_Rela *relocation, const char *name,
				const GElf_Sym *symbol);
void elf_each_relocation(const struct elf_file *file, relocation_visitor *visit, void *context);

/* False if no symbol has the name, or if several with different addresses do. */
bool elf_unique_symbol(const struct elf_file *file, const char *name, uint64_t *address);

/* Whether it needs a symbol of one of these names from another file. `names` ends with NULL. */
bool elf_imports_any(const struct elf_file *file, const char *const *names);

bool elf_section_has_text(const struct elf_file *file, const char *section, const char *text);
/* Whether the Rust compiler has signed some of it. */
bool elf_is_by_rustc(const struct elf_file *file);
bool elf_has_go_code(const struct elf_file *file);

/* As opposed to a shared library. */
bool elf_is_executable(const struct elf_file *file);

/* The address at which a mapping of code from this file offset is linked. */
bool elf_code_address(const struct elf_file *file, uint64_t offset, uint64_t *address);
